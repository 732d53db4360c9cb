// Work must grow with the graph, and not with its square. It is counted in calls of a hook.

#include <catch2/catch_test_macros.hpp>

#include "tenon/onnx/op_names.h"
#include "tenon/rewrite/rewriter.h"
#include "tests/debug/fixture.h"

namespace tenon::onnx {
namespace {

constexpr OpName kCounted("acme::Counted");
constexpr int kWidth = 300;

struct Counting : debug::Fixture {
  Counting() {
    context.registry().AddOperator(kCounted, {.infer = [this](const Node&, Inference& inference) {
                                     ++inferences;
                                     inference.SetOutput(0, inference.input(0));
                                   }});
  }

  // How often the pipeline infers a node of kCounted.
  int Count(Module& module, std::string_view pipeline) {
    inferences = 0;
    const RunResult result = RunPasses(module, pipeline);
    INFO(result.status().message());
    REQUIRE(result.ok());
    return inferences;
  }

  int inferences = 0;
};

TEST_CASE_METHOD(Counting, "a branch is not inferred anew for each result that is rewritten") {
  const auto module = Read(R"(graph opsets {"" = 17} (%x: f32[2], %c: bool[]) { return %x })");
  Graph& graph = module->main();
  Value& x = graph.argument(0);
  Node& branch =
      Builder::AtEnd(graph).Create(kIf, {graph.argument(1)}, {}, std::vector(kWidth, x.type()));
  for (const char* label : {"then_branch", "else_branch"}) {
    Block& block = branch.AppendBlock(label);
    Builder builder = Builder::AtEnd(block);
    Value& counted = builder.Emit(kCounted, {x});
    for (int i = 0; i < kWidth; ++i) {
      block.AppendResult(builder.Emit(kIdentity, {builder.Emit(kSin, {counted})}));
    }
  }
  CHECK(Count(*module, "peephole") < 20);
  CHECK(graph.Walk(kIdentity).ToVector().empty());
}

TEST_CASE_METHOD(Counting, "a user is not verified anew for each operand that is expanded") {
  const auto module = Read(R"(graph opsets {"" = 17} (%x: f32[2]) { return %x })");
  Graph& graph = module->main();
  Builder builder = Builder::AtEnd(graph);
  std::vector<Value*> operands(kWidth);
  for (Value*& operand : operands) operand = builder.Emit(kHardSwish, {graph.argument()});
  graph.AddOutput("y", builder.Emit(kCounted, operands));
  CHECK(Count(*module, "legalize{illegal=[HardSwish]}") < 20);
  CHECK(graph.Walk(kHardSwish).ToVector().empty());
}

TEST_CASE_METHOD(Counting, "a chain of folds is undone, wholly or up to any of them") {
  const auto module = Read(R"(graph opsets {"" = 17} () { return })");
  Builder builder = Builder::AtEnd(module->main());
  Operand table = builder.Constant(Tensor::Vector(std::vector<int32_t>(4)));
  for (int32_t i = 0; i < 4; ++i) {
    table = builder.Emit(kScatterND, {table, builder.Constant(Tensor::Of<int64_t>({1, 1}, {i})),
                                      builder.Constant(Tensor::Vector<int32_t>({i + 1}))});
  }
  module->main().AddOutput("y", table);
  const std::string before = Print(*module);

  context.registry().AddPass("fold-and-fail", "", [](Graph& graph, PassContext& pass) {
    CHECK(Rewrite(graph, pass, {.fold = true}).ok());
    CHECK(graph.Walk(kScatterND).ToVector().empty());
    return absl::InternalError("failed");
  });
  CHECK(RunPasses(*module, "fold-and-fail").outcome == RunOutcome::kPassFailed);
  CHECK(Print(*module) == before);

  Savepoint of_host(*module);
  REQUIRE(RunPasses(*module, "fold").ok());
  of_host.Rollback(of_host.edits().size() / 2);
  const std::vector<Node*> left = module->main().Walk(kScatterND).ToVector();
  REQUIRE(left.size() == 2);
  CHECK(left[0]->input().constant_tensor()->ToInts() == Shape{1, 2, 0, 0});
}

}  // namespace
}  // namespace tenon::onnx
