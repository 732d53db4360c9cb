// Passes that each make one classic mistake, on the first node that fits, to show Tenon catch it:
//
//   tenon opt examples/models/encoder.onnxtxt -o out.onnx
//       --load-plugin build/release/examples/faulty_passes.so --passes dce,extra-unsqueeze,cse

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "tenon/core.h"
#include "tenon/onnx/ops.h"
#include "tenon/pass/plugin.h"

namespace {

using namespace tenon;

void NothingFits(PassContext& pass, const std::string& wanted) {
  pass.Report({.severity = Severity::kWarning,
               .title = "the model has no " + wanted + ", so this pass breaks nothing",
               .code = "nothing-fits"});
}

// A block returns fewer values than its node has outputs.
void DropBlockResult(Module& module, PassContext& pass) {
  for (Graph* graph : module.graphs()) {
    for (Node& node : graph->Walk()) {
      if (!ControlFlow::Of(node) || node.child(0).num_results() == 0) continue;
      node.child(0).EraseResult(node.child(0).num_results() - 1);
      return;
    }
  }
  // With no control flow, the only block is the graph.
  if (module.main().num_results() == 0) return NothingFits(pass, "result");
  module.main().EraseResult(module.main().num_results() - 1);
}

// Looks at a node's last input, and is off by one.
void IndexPastEnd(Module& module, PassContext& pass) {
  for (Node& node : module.main().Walk()) {
    if (node.num_inputs() == 0) continue;
    if (node.input(node.num_inputs()).has_one_use()) pass.Count("last inputs with one use");
    return;
  }
  NothingFits(pass, "node with an input");
}

// What casting NaN to an integer leaves in a shape.
void NegativeDimension(Module& module, PassContext& pass) {
  for (Node& node : module.main().Walk()) {
    for (Value& output : node.outputs()) {
      const Type type = output.type();
      if (node.num_inputs() == 0 || !type.is_tensor()) continue;
      std::vector<Dim> dims;
      if (type.has_rank()) dims.assign(type.dims().begin(), type.dims().end());
      dims.resize(std::max<size_t>(dims.size(), 1));
      dims.back() = std::numeric_limits<int64_t>::min();
      output.SetType(type.WithDims(dims));
      return;
    }
  }
  NothingFits(pass, "operator that gives a tensor");
}

// Takes an operand of a Concat for a scalar, though it has the right rank already.
void ExtraUnsqueeze(Module& module, PassContext& pass) {
  const auto has_rank = [](const Value* operand) { return operand->type().has_rank(); };
  for (Node& concat : module.main().Walk(onnx::kConcat)) {
    const std::vector<Value*> operands = concat.inputs().ToVector();
    if (std::ranges::count_if(operands, has_rank) < 2) continue;
    const auto odd = std::ranges::find_if(operands, has_rank);
    Builder builder = Builder::Before(concat);
    Value& unsqueezed = onnx::Emit(builder, onnx::kUnsqueeze, {*odd}, {{"axes", Shape{0}}});
    concat.SetInput(odd - operands.begin(), unsqueezed);
    return;
  }
  NothingFits(pass, "Concat of two tensors of known rank");
}

// Hoists a node above the one that computes its operand.
void UseBeforeDefinition(Module& module, PassContext& pass) {
  for (Node& node : module.main().Walk()) {
    for (Value* operand : node.inputs()) {
      if (operand == nullptr || operand->producer() == nullptr) continue;
      node.MoveBefore(*operand->producer());
      return;
    }
  }
  NothingFits(pass, "node that reads another");
}

// Erf(x) -> Tanh(x). The curves look alike and the graph stays valid, so only --check sees it.
absl::Status ErfToTanh(Graph& graph, PassContext& pass) {
  static constexpr Var x("x");
  RuleSet rules;
  rules.Add("erf-to-tanh", Op(onnx::kErf, x), [](Match& m) { return m.Emit(onnx::kTanh, {m[x]}); });
  return Rewrite(graph, pass, rules);
}

// These take the place of two rules of --opset, and forget what changed besides the spelling.
void AddFaultyConversions(RuleSet& rules) {
  rules.Add("softmax-last-axis", AnyOp(onnx::kSoftmax), [](Match& m) {
    return m.Emit(onnx::kSoftmax, {m.root().input()}, m.root().attributes());
  });
  rules.Add("resize-name-coordinates", AnyOp(onnx::kResize), [](Match& m) {
    const Operand no_region = m.Constant(Tensor::Vector(std::vector<float>()));
    return m.Emit(onnx::kResize, {m.root().input(0), no_region, m.root().input(1)},
                  m.root().attributes());
  });
}

}  // namespace

void TenonRegisterPluginV1(Registry& registry) {
  registry.AddPass("drop-block-result", "Faulty: drops a block's last result", DropBlockResult);
  registry.AddPass("index-past-end", "Faulty: reads one input past a node's last", IndexPastEnd);
  registry.AddPass("negative-dimension", "Faulty: puts a negative size in a value's type",
                   NegativeDimension);
  registry.AddPass("extra-unsqueeze", "Faulty: raises the rank of one operand of a Concat",
                   ExtraUnsqueeze);
  registry.AddPass("use-before-definition", "Faulty: moves a node above its operand",
                   UseBeforeDefinition);
  registry.AddPass("erf-to-tanh", "Faulty: replaces Erf with Tanh, which is valid and wrong",
                   ErfToTanh);
  AddFaultyConversions(registry.rules("opsets"));
}
