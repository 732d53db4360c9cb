// A small dialect, and passes that edit it wrongly.

#include "tests/plugin/mistakes.h"

namespace tenon::mistakes {
namespace {

using Definition = std::optional<std::vector<Value*>>;

// x -> x * factor
constexpr OpName kScale("acme::Scale");
// x -> Scale(Scale(x))
constexpr OpName kScaleTwice("acme::ScaleTwice");
// x -> what its block makes of x
constexpr OpName kFused("acme::Fused");

void InferLikeInput(const Node&, Inference& inference) {
  inference.SetOutput(0, inference.input(0));
}

Definition ExpandScale(const Node& node, Builder& builder) {
  const Tensor factor = Tensor::FromDoubles(node.input().type().element_type(), {},
                                            std::vector{node.attribute("factor").AsFloat()});
  return {{builder.Emit(onnx::kMul, {node.input(), builder.Constant(factor)}).get()}};
}

Definition ExpandScaleTwice(const Node& node, Builder& builder) {
  const Operand once = builder.Emit(kScale, {node.input()}, node.attributes());
  return {{builder.Emit(kScale, {once}, node.attributes()).get()}};
}

Definition ExpandFused(const Node& node, Builder& builder) {
  ValueMap map;
  map.Set(node.child().argument(), &node.input());
  for (const Node& inner : node.child().nodes()) Clone(inner, builder, map);
  return {{map(&node.child().result())}};
}

Definition ExpandToItself(const Node& node, Builder& builder) {
  return {{builder.Emit(node.name(), {node.input()}).get()}};
}

// Reads more than a hook may, unless the operator says so.
void RequireOneRelu(const Node& node, Checker& checker) {
  if (node.child().Walk(onnx::kRelu).ToVector().size() != 1) checker.Fail("it needs one Relu");
}

OpDef UnaryDef(Definition (*expand)(const Node&, Builder&)) {
  OpDef def{.inputs = {1, 1}, .outputs = {1, 1}};
  def.infer = InferLikeInput;
  def.expand = expand;
  return def;
}

OpDef RegionDef() {
  OpDef def = UnaryDef(ExpandFused);
  def.block_signature = [](const Node&) { return BlockSignature{.passed = 1}; };
  return def;
}

void ReplaceRelu(Graph& graph) {
  for (Node& node : graph.Walk(onnx::kRelu)) node.SetOperator(onnx::kSigmoid);  // blame: swap-relu
}

void DropRelu(Graph& graph) {
  for (Node& node : graph.Walk(onnx::kRelu)) node.ReplaceWith({node.input()});
}

void HoistRelu(Graph& graph) {
  for (Node& node : graph.Walk(onnx::kRelu)) node.MoveBefore(*node.block().owner());
}

// Forgets to square the factor, unless it is told to.
void MergeScales(Graph& graph, PassContext& pass) {
  for (Node& node : graph.Walk(kScaleTwice)) {
    const double factor = node.attribute("factor").AsFloat();
    if (pass.option("right").AsBool()) node.SetAttribute("factor", factor * factor);
    node.SetOperator(kScale);  // blame: merge-scales
  }
}

}  // namespace

void AddOwnOperators(Registry& registry) {
  registry.AddOperator(kScale, UnaryDef(ExpandScale));
  registry.AddOperator(kScaleTwice, UnaryDef(ExpandScaleTwice));
  registry.AddOperator("acme::Endless", UnaryDef(ExpandToItself));
  registry.AddOperator(kFused, RegionDef());
  OpDef picky = RegionDef();
  picky.verify = RequireOneRelu;
  registry.AddOperator("acme::Nosy", picky);
  picky.hooks_read_blocks = true;
  registry.AddOperator("acme::Picky", picky);
  // Its second version means something else.
  registry.AddOperator("acme::Versioned", UnaryDef(ExpandToItself));
  registry.AddOperator("acme::Versioned", UnaryDef(ExpandToItself), 2);

  registry.AddPass("swap-relu", "Faulty", ReplaceRelu);
  registry.AddPass("drop-relu", "Faulty", DropRelu);
  registry.AddPass("hoist-relu", "Faulty", HoistRelu);
  registry.AddPass("merge-scales", "Faulty", MergeScales).Option("right", false, "Do it right");
}

}  // namespace tenon::mistakes
