// The passes and the rule of docs/extend/writing-a-pass.md, as a plugin.

#include "tenon/core.h"
#include "tenon/onnx/op_names.h"
#include "tenon/pass/plugin.h"

using namespace tenon;

namespace {

constexpr OpName kMarker("profiler::Marker");

// Removes the markers that our profiler inserts.
void StripMarkers(Graph& graph) {
  for (Node& node : graph.Walk(kMarker)) node.ReplaceWith({node.input()});
}

void Budget(Graph& graph, PassContext& context) {
  int64_t left = context.option("nodes").AsInt();
  for (const Node& node : graph.Walk()) {
    if (left-- == 0) context.Warn(node, "too-large", "the graph is over budget from here on");
  }
}

}  // namespace

extern "C" void TenonRegisterPluginV1(Registry& registry) {
  registry.AddPass("strip-markers", "Removes profiler markers", StripMarkers);

  registry.AddInvariant(
      {.name = "no-markers", .check_node = [](const Node& node, Checker& checker) {
         if (node.Is(kMarker)) checker.Fail("a marker remains");
       }});
  registry.AddPass("budget", "Warns of a large graph", Budget)
      .Option("nodes", 1000, "The most nodes that fit")
      .Needs("no-markers");

  constexpr Var x{"x"};
  // Abs(Sigmoid(x)) -> Sigmoid(x)
  registry.rules("peephole")
      .Add("abs-of-sigmoid", Op(onnx::kAbs, AnyOp(onnx::kSigmoid).As(x)),
           [=](Match& m) { return m[x]; });
}
