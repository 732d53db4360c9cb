// What docs/extend/converter.md shows and the example does not use, on ONNX's operators.

#include <catch2/catch_test_macros.hpp>

#include "tenon/core.h"
#include "tenon/onnx/onnx.h"
#include "tenon/onnx/ops.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/passes/legalize.h"
#include "tenon/passes/partition.h"
#include "tenon/text/text.h"

namespace tenon::onnx {
namespace {

std::unique_ptr<Module> ReadModel(Context& context, const std::string& graph) {
  Register(context.registry());
  return LoadBytes(context, "<ir_version: 8, opset_import: [\"\" : 17]>\n" + graph).value();
}

std::string Operators(const Module& module) {
  std::string names;
  for (const Node& node : module.main().Walk()) {
    if (node.def().role != Role::kConstant) names += ToString(node.name()) + " ";
  }
  return names;
}

TEST_CASE("A part can be saved as an ONNX model of its own", "[surgery]") {
  Context context;
  const auto module =
      ReadModel(context, R"(g (float[n,2] x) => (float[n,2] y) <float[2] w = {1, 2}> {
      a = Sin(x)  b = Add(a, w)  c = Relu(b)  y = Sin(c) })");
  const auto calls = Partition(module->main(), [](const Node& node) { return !node.Is(kSin); });
  REQUIRE(calls.value().size() == 1);
  const auto part = ExtractCallee(*calls->front()).value();
  const auto read = LoadBytes(context, Serialize(*part).value()).value();
  CHECK(RunPasses(*read, "none").ok());
  CHECK(Operators(*read) == "Add Relu ");
  REQUIRE(read->main().num_arguments() == 1);
  CHECK(ToString(read->main().input_ports()[0].type) == "f32[n,2]");
  CHECK(ToString(read->main().output_ports()[0].type) == "f32[n,2]");
}

TEST_CASE("A type conversion takes a model from f64 to f32", "[legalize]") {
  Context context;
  const auto module =
      ReadModel(context, R"(g (double[2] x) => (double[2] y) <double[2] w = {1, 2}> {
      a = Sin(x)  b = Add(a, w)  y = Relu(b) })");
  Target target{.fold = true, .convert_interface = true};
  target.is_legal = [](const Node& node) {
    return node.output().type().element_type() != ElementType::kFloat64;
  };
  target.conversions.push_back(
      {.convert = [](Type type) -> std::optional<Type> {
         if (type.element_type() != ElementType::kFloat64) return std::nullopt;
         return type.WithElementType(ElementType::kFloat32);
       },
       .cast = [](Builder& builder, Value& value, Type to) -> Value* {
         return builder.Emit(kCast, {value}, {{"to", static_cast<int>(to.element_type())}});
       }});
  context.registry()
      .AddPass("narrow", "",
               [&](Graph& graph, PassContext& pass) { return Legalize(graph, pass, target); })
      .ChangesInterface();
  const RunResult result = RunPasses(*module, "narrow");
  INFO(result.status().message() << Print(*module));
  REQUIRE(result.ok());
  CHECK(Operators(*module) == "Sin Add Relu ");
  CHECK(ToString(module->main().output_ports()[0].type) == "f32[2]");
}

}  // namespace
}  // namespace tenon::onnx
