// The passes and the rules of docs/extend, as a plugin.

#include "tenon/core.h"
#include "tenon/onnx/evaluate.h"
#include "tenon/onnx/ops.h"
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

constexpr Var x{"x"};
constexpr Var wq{"wq"}, wk{"wk"}, wv{"wv"};

Pattern Product(Var weight) {
  return Op(onnx::kMatMul, x, Const(weight).Where([](const Value& w) {
    return w.constant_tensor() != nullptr && w.constant_tensor()->rank() == 2;
  }));
}

Replacement MergeQkv(Match& m) {
  if (m.graph().opset("") < 11) return Replacement::Decline("Split has no axis -1 yet");
  const Tensor &q = m.tensor(wq), &k = m.tensor(wk), &v = m.tensor(wv);
  const auto all = onnx::Evaluate(onnx::kConcat, {q, k, v}, {{"axis", 1}});
  if (!all) return Replacement::Decline("the weights do not fit together");
  const Shape widths = {q.shape()[1], k.shape()[1], v.shape()[1]};
  Value& product = m.Emit(onnx::kMatMul, {m[x], m.Constant(*all)});
  Node& split = onnx::Create(m, onnx::kSplit, {product}, {{"axis", -1}, {"split", widths}}, 3);
  return Replacement::Of({{m.root(0).output(), split.output(0)},
                          {m.root(1).output(), split.output(1)},
                          {m.root(2).output(), split.output(2)}});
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

  // Abs(Sigmoid(x)) -> Sigmoid(x)
  registry.rules("peephole")
      .Add("abs-of-sigmoid", Op(onnx::kAbs, AnyOp(onnx::kSigmoid).As(x)),
           [=](Match& m) { return m[x]; });

  // MatMul(x, wq), MatMul(x, wk), MatMul(x, wv) -> Split(MatMul(x, Concat(wq, wk, wv)))
  registry.rules("simplify")
      .Add("merge-qkv", AllOf({Product(wq), Product(wk), Product(wv)}), MergeQkv)
      .Inexact();
}
