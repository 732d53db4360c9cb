#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <stdexcept>

#include "tenon/onnx/onnx.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/torch/reader.h"
#include "tenon/torch/torch.h"

namespace tenon::torch {
namespace {

using Catch::Matchers::ContainsSubstring;

// Converts a graph whose lowering folds a Relu, and so calls `fold`.
Diagnostic FailureWhenFolding(void (*fold)(const Node&, Folding&)) {
  Context context;
  onnx::Register(context.registry());
  Register(context.registry());
  OpDef relu = *context.registry().FindOperator("Relu", 20);
  relu.fold = fold;
  context.registry().AddOperator("Relu", relu);
  const auto module = Read(context, R"(graph():
    %c : Float() = prim::Constant[value={2}]()
    %y : Float() = aten::relu(%c) # net.py:7:0
    return (%y))");
  REQUIRE(module.ok());
  const RunResult run = RunPasses(**module, "torch");
  REQUIRE(!run.ok());
  const Diagnostic& failure = run.diagnostics.back();
  CHECK(failure.code == "ir-error");
  CHECK_THAT(failure.message, ContainsSubstring("a fault of Tenon") &&
                                  ContainsSubstring("aten::relu") && ContainsSubstring("net.py:7"));
  return failure;
}

TEST_CASE("an IrError in a lowering is Tenon's fault, and names the line that threw it") {
  const Diagnostic failure = FailureWhenFolding([](const Node& node, Folding&) { node.input(5); });
  CHECK_THAT(failure.cpp_file, ContainsSubstring("lowering_test.cc"));
}

TEST_CASE("another exception in a lowering names the lowering's line") {
  const Diagnostic failure =
      FailureWhenFolding([](const Node&, Folding&) { throw std::out_of_range("map::at"); });
  CHECK_THAT(failure.message, ContainsSubstring("map::at"));
  CHECK_THAT(failure.cpp_file, ContainsSubstring("activations.cc"));
}

}  // namespace
}  // namespace tenon::torch
