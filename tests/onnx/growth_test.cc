// Work must grow with the graph, and not with its square. It is counted in calls of a hook.

#include <catch2/catch_test_macros.hpp>

#include "tenon/onnx/op_names.h"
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

}  // namespace
}  // namespace tenon::onnx
