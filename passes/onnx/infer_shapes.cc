// Makes the inferred types the declared ones, which are what export writes.

#include <absl/strings/str_cat.h>

#include "passes/generic/node_queries.h"
#include "passes/onnx/register_passes.h"
#include "passes/onnx/stale_claims.h"
#include "tenon/onnx/descriptions.h"
#include "tenon/onnx/hidden_shapes.h"
#include "tenon/shape/inference.h"
#include "tenon/verify/misfits.h"

namespace tenon::onnx {
namespace {

// A generated symbol means something only inside one run of inference.
Type Declarable(Type type) { return WithoutSymbols(type, /*only_generated=*/true); }

// ONNX has no way to state a tensor without its element type.
bool CanBeDeclared(Type type) {
  if (type.is_tensor()) return type.element_type() != ElementType::kUnknown;
  return !type.parts().empty() && CanBeDeclared(type.parts().back());
}

// To declare more there would change what ONNX Runtime gives when the loop makes no trip.
bool ShapesAnEmptyStack(const Node& node) {
  const Node* owner = node.block().owner();
  while (owner != nullptr && !MayStackNothing(*owner)) owner = owner->block().owner();
  return owner != nullptr;
}

void Declare(Value& value) {
  const Type inferred = Declarable(value.type());
  if (!CanBeDeclared(inferred)) return;
  const Type declared = value.declared_type();
  if (declared == inferred) return;
  // T fits optional(T), but a runtime tells them apart.
  if (!declared.is_unknown() && declared.kind() != inferred.kind()) return;
  const Type best = Meet(inferred, WithoutStaleNumbers(declared, inferred)).value_or(inferred);
  if (best != declared) value.SetDeclaredType(best);
}

// The names that the user gave to an output's sizes stay, unless the size is a number.
void DeclareOutput(Graph& graph, size_t index, PassContext& context) {
  Port port = graph.output_ports()[index];
  const Type inferred = Declarable(graph.result(index).type());
  if (!CanBeDeclared(inferred)) return;
  if (!port.type.is_unknown() && port.type.kind() != inferred.kind()) return;
  const Type fresh = WithoutStaleNumbers(port.type, inferred);
  const Type best = Meet(fresh, inferred).value_or(port.type);
  if (best == port.type) return;
  if (fresh != port.type) {
    context.Report(DescribeCorrection(
        {.invariant = "declared-type",
         .message = absl::StrCat("output '", port.name, "' is declared as ", ToString(port.type),
                                 ", but its size follows the inputs'"),
         .node = &graph.boundary(),
         .notes = {"it is now declared as " + ToString(best)}}));
  }
  port.type = best;
  graph.SetOutputPort(index, std::move(port));
}

// A function's types differ from call to call, so only the main graph's are written.
void DeclareShapes(Module& module, PassContext& context) {
  Graph& graph = module.main();
  ShapeFacts facts;
  bool all_fit = true;
  bool has_hidden_misfit = false;
  for (const Violation& violation : InferShapes(graph, facts)) {
    if (violation.node == &graph.boundary()) {
      context.Report(DescribeCorrection(violation));
    } else {
      context.Warn(*violation.node, "contradiction",
                   absl::StrCat("this fails if it runs: ", violation.message));
      all_fit = false;
      has_hidden_misfit |= violation.node->block().owner() != nullptr;
    }
  }
  // The shapes would show a runtime the misfit as it loads the model, though it may never run it.
  for (const Node& node : graph.Walk()) has_hidden_misfit |= IsToleratedMisfit(node);
  if (has_hidden_misfit) return;
  const std::vector<bool> hides = MarkNodesThatHideShapes(graph);
  for (Node& node : graph.Walk()) {
    if (node.def().role == Role::kConstant || hides[node.id()] || ShapesAnEmptyStack(node))
      continue;
    for (Value& output : node.outputs()) Declare(output);
  }
  for (size_t i = 0; i < graph.num_results(); ++i) {
    const Value& result = graph.result(i);
    const bool is_hidden = result.producer() != nullptr && hides[result.producer()->id()];
    if (!is_hidden || result.has_one_use()) DeclareOutput(graph, i, context);
  }
  if (all_fit) DropContradictedClaims(graph, context);
}

}  // namespace

void RegisterInferShapes(Registry& registry) {
  registry.AddPass("infer-shapes", "Writes the inferred types and shapes into the model",
                   DeclareShapes);
}

}  // namespace tenon::onnx
