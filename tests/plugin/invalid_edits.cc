// Passes that misuse the IR, or leave what no reader or runtime takes.

#include "tenon/onnx/keys.h"
#include "tests/plugin/mistakes.h"

namespace tenon::mistakes {
namespace {

OpName Chosen(const PassContext& pass) { return OpName(pass.option("op").AsString()); }

void MakeOperator(Graph& graph, PassContext& pass) {
  for (Node& node : graph.Walk(onnx::kTanh)) {
    Builder builder = Builder::Before(node);
    Value& made = builder.Emit(Chosen(pass), {node.input()});  // blame: make
    made.producer()->Annotate("later", true);
    made.SetType(node.output().type());
    node.ReplaceWith({made});
  }
}

void SetOperator(Graph& graph, PassContext& pass) {
  for (Node& node : graph.Walk(onnx::kTanh)) node.SetOperator(Chosen(pass));  // blame: set-operator
}

absl::Status MakeInRule(Graph& graph, PassContext& pass) {
  static constexpr Var x("x");
  RuleSet rules;
  rules.Add("misspelt", Op(onnx::kTanh, x), [&](Match& m) {
    return m.Emit(Chosen(pass), {m[x]});  // blame: make-in-rule
  });
  return Rewrite(graph, pass, rules);
}

void CloneEachNode(Graph& graph) {
  for (Node& node : graph.nodes()) {
    ValueMap map;
    Builder builder = Builder::Before(node);
    node.ReplaceWith(Clone(node, builder, map).outputs());
  }
}

void CallOwnFunction(Module& module) {
  Graph& function = module.AddFunction("Squash");
  function.AddOutput("y", Builder::AtEnd(function).Emit(onnx::kTanh, {function.AddInput("x", {})}));
  for (Node& node : module.main().Walk(onnx::kTanh)) node.SetOperator("Squash");
}

void ChangeOpset(Graph& graph, PassContext& pass) {
  graph.SetOpset("", pass.option("to").AsInt());  // blame: set-opset
  graph.SetOpset("acme", 1);
}

// Add(x, x) has two uses of x. Both go when the first is met.
void RedirectAllOperands(Graph& graph) {
  Value& x = graph.argument(0);
  Value& y = graph.argument(1);
  for (Use& use : x.uses()) {
    Node& user = use.user();
    for (size_t i = 0; i < user.num_inputs(); ++i) {
      if (user.input_slot(i) == &x) user.SetInput(i, y);
    }
  }
}

void RedirectOtherUsers(Graph& graph) {
  Value& x = graph.argument(0);
  for (const Use& use : x.uses()) {  // blame: redirect-others
    if (use.index() == 0) x.ReplaceAllUsesWith(graph.argument(1));
  }
}

void ReadErased(Graph& graph) {
  for (Node& node : graph.Walk(onnx::kTanh)) {
    node.ReplaceWith({node.input()});
    node.output().SetName("gone");  // blame: read-erased
  }
}

void ReadAxesOfErased(Graph& graph) {
  for (Node& node : graph.Walk(onnx::kTanh)) {
    node.ReplaceWith({node.input()});
    onnx::GetInts(node, "axes");  // blame: erased-axes
  }
}

void CountSymbol(Graph& graph, PassContext& pass) {
  pass.Count("rows", graph.argument(0).type().dim(0).number());  // blame: count-symbol
}

void ClipNothing(Graph& graph) {
  Builder builder = Builder::AtEnd(graph);
  onnx::Emit(builder, onnx::kClip, {nullptr}, {{"min", 0.0}});  // blame: clip-nothing
}

// The Cast's type is unknown here, but not to whoever reads the file.
void HideType(Graph& graph) {
  for (Node& node : graph.Walk(onnx::kTanh)) {
    Node& cast = Builder::Before(node).Create(onnx::kCast, {node.input()}, {{"to", 7}}, Type());
    node.SetInput(0, cast.output());  // blame: hide-type
  }
}

void NameInputsAlike(Graph& graph) {
  graph.SetInputPort(1, graph.input_ports()[0]);  // blame: same-names
}

void ForgetIrVersion(Module& module) {
  module.Annotate(onnx::key::kIrVersion, 0);  // blame: no-ir-version
}

}  // namespace

void AddInvalidEdits(Registry& registry) {
  constexpr char kHelp[] = "The operator to make";
  registry.AddPass("make", "Faulty", MakeOperator).Option("op", "ReLU", kHelp);
  registry.AddPass("set-operator", "Faulty", SetOperator).Option("op", "ReLU", kHelp);
  registry.AddPass("make-in-rule", "Faulty", MakeInRule).Option("op", "ReLU", kHelp);
  registry.AddPass("clone-each", "Makes each node anew", CloneEachNode);
  registry.AddPass("call-function", "Calls a function of the default domain", CallOwnFunction);
  registry.AddPass("set-opset", "Faulty", ChangeOpset).Option("to", 18, "The opset");
  registry.AddPass("redirect-all", "Reads y for x", RedirectAllOperands);
  registry.AddPass("redirect-others", "Faulty", RedirectOtherUsers);
  registry.AddPass("read-erased", "Faulty", ReadErased);
  registry.AddPass("erased-axes", "Faulty", ReadAxesOfErased);
  registry.AddPass("count-symbol", "Faulty", CountSymbol);
  registry.AddPass("clip-nothing", "Faulty", ClipNothing);
  registry.AddPass("hide-type", "Faulty", HideType);
  registry.AddPass("same-names", "Faulty", NameInputsAlike).ChangesInterface();
  registry.AddPass("no-ir-version", "Faulty", ForgetIrVersion);
}

}  // namespace tenon::mistakes
