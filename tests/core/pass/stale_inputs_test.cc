#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

TEST_CASE_METHOD(toy::Toy, "A pass that widens an input's port must retype the input") {
  const Type wider = context().TensorType(ElementType::kFloat32, {context().Symbol("n")});
  const auto add = [&](const char* name, bool retypes) {
    const auto widen = [=](Graph& graph) {
      graph.SetInputPort(0, {"x", wider});
      if (retypes) graph.argument().SetType(wider);
    };
    registry().AddPass(name, "", widen).ChangesInterface();
  };
  add("port-alone", false);
  add("port-and-value", true);
  Module& module = Read("graph (%x: f32[2]) { return %x }");
  CHECK_THAT(toy::Messages(RunPasses(module, "port-alone")),
             Catch::Matchers::ContainsSubstring("would still take it for f32[2]"));
  CHECK(RunPasses(module, "port-and-value").ok());
}

}  // namespace
}  // namespace tenon
