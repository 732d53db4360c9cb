#include <catch2/catch_test_macros.hpp>

#include "tenon/onnx/op_names.h"
#include "tenon/testing/generator.h"
#include "tenon/verify/verifier.h"
#include "tests/debug/fixture.h"
#include "tests/passes/generic/isolate_randomly.h"

namespace tenon::onnx::islands {
namespace {

constexpr OpName kKernel("acme::Kernel");

struct WithKernels : debug::Fixture {
  WithKernels() {
    context.registry().AddOperator(kKernel,
                                   {.isolated = true, .block_signature = [](const Node& node) {
                                      return BlockSignature{.passed = node.num_inputs()};
                                    }});
  }

  void RequireValidFile(const Module& module) {
    const absl::StatusOr<std::string> bytes = Serialize(module);
    REQUIRE(bytes.status().message().empty());
    const auto read = LoadBytes(context, *bytes);
    REQUIRE(read.status().message().empty());
    for (const Violation& violation : Verify(**read)) FAIL(Format(Describe(violation)));
  }
};

Operand ExpandToBatch(Builder& b, Value& x, Value& y) {
  Value& batch = b.Emit(kGather, {b.Emit(kShape, {y}), b.Constant(Tensor::Vector<int64_t>({0}))});
  Value& sizes = b.Emit(kConcat, {batch, b.Constant(Tensor::Vector<int64_t>({8}))}, {{"axis", 0}});
  return b.Emit(kExpand, {x, sizes});
}

Operand SpeltSwish(Builder& b, Value& x, Value&) {
  return b.Emit(kMul, {x, b.Emit(kSigmoid, {b.Emit(kHardSwish, {x})})});
}

TEST_CASE_METHOD(WithKernels, "the stock passes keep isolated blocks closed", "[property]") {
  int kernels = 0;
  for (unsigned seed = 0; seed < 8; ++seed) {
    const auto module = GenerateGraph(context, {.topology = static_cast<Topology>(seed % 4),
                                                .nodes = 80,
                                                .seed = seed,
                                                .motifs = {ExpandToBatch, SpeltSwish}});
    module->main().SetOpset(kKernel.domain(), 1);
    std::mt19937 random(seed);
    kernels += IsolateRandomly(module->main(), kKernel, 12, random, {.copy_constants = seed < 5});
    for (const char* passes :
         {"cse", "dce", "fold", "peephole", "simplify", "share-sizes", "fuse-composites", "repair",
          "infer-shapes", "lower-tuples", "convert-opset{to=11}", "legalize{illegal=[HardSwish]}",
          "partition{accept=[Sin,Add,Shape,Gather]},inline-functions", "default"}) {
      const std::unique_ptr<Module> copy = Clone(*module);
      const RunResult result = RunPasses(*copy, passes, {.verify = VerifyMode::kFull});
      INFO("seed " << seed << ", " << passes << ": " << result.status().message());
      REQUIRE(result.ok());
      if (std::string_view(passes) == "default") RequireValidFile(*copy);
    }
  }
  CHECK(kernels > 60);
}

TEST_CASE_METHOD(WithKernels, "an old file keeps a weight inside its isolated block") {
  const auto module = Read(R"(graph opsets {"" = 7, "acme" = 1} (%x: f32[4]) {
      %shape = tenon::Initializer() {value = i64[2]{2, 2}}
      %y = Reshape(%x, %shape)
      return %y
    })");
  REQUIRE(Isolate(std::array{module->main().last()}, kKernel).ok());
  RequireValidFile(*module);
}

}  // namespace
}  // namespace tenon::onnx::islands
