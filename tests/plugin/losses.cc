// Passes that lose accuracy.

#include "tests/plugin/mistakes.h"

namespace tenon::mistakes {
namespace {

// Adds `by` to the first output, or multiplies that by it.
void MoveOutput(Graph& graph, const OpName& op, double by) {
  Builder builder = Builder::AtEnd(graph);
  Value& result = graph.result(0);
  if (!IsFloat(result.type().element_type())) return;
  const Tensor amount = Tensor::FromDoubles(result.type().element_type(), {}, std::vector{by});
  Value& moved = builder.Emit(op, {result, builder.Constant(amount)});
  graph.boundary().SetInput(0, moved);  // blame: move-output
}

// A gain of 1.01 is an error of 40 dB, and turns nothing.
void Amplify(Graph& graph, PassContext& pass) {
  if (const double db = pass.option("db").AsFloat(); db != 0) pass.DeclareLoss({.min_snr_db = db});
  MoveOutput(graph, onnx::kMul, pass.option("gain").AsFloat());
}

void Offset(Graph& graph, PassContext& pass) {
  MoveOutput(graph, onnx::kAdd, pass.option("by").AsFloat());
}

// For a graph without constants.
void ComputeInHalves(Graph& graph) {
  const auto narrow = [](Type type) { return type.WithElementType(ElementType::kFloat16); };
  for (Value& input : graph.arguments()) {
    input.SetType(narrow(input.type()));
    graph.SetInputPort(input.index(), {graph.input_ports()[input.index()].name, input.type()});
  }
  for (const Node& node : graph.nodes()) node.output().SetType(narrow(node.output().type()));
  graph.SetOutputPort(0, {graph.output_ports()[0].name, graph.result(0).type()});
}

}  // namespace

void AddLosses(Registry& registry) {
  registry.AddPass("amplify", "Scales the output", Amplify)
      .Option("gain", 1.01, "The factor")
      .Option("db", 0.0, "The bound to declare, if any");
  registry.AddPass("offset", "Shifts the output", Offset)
      .Option("by", 0.01, "The amount")
      .Loses({.max_cosine_distance = 1e-3});
  registry.AddPass("halves", "Computes in float16", ComputeInHalves)
      .ChangesInterface()
      .Loses({.min_snr_db = 50});
}

}  // namespace tenon::mistakes
