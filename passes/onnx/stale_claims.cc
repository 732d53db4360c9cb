#include "passes/onnx/stale_claims.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "passes/generic/node_queries.h"
#include "tenon/ir/journal.h"
#include "tenon/shape/inference.h"

namespace tenon::onnx {
namespace {

// Nothing if the declaration contradicts the value's type.
std::optional<Type> AsDeclared(const Value& value) {
  if (value.declared_type() == value.type() || value.is_absent()) return value.type();
  return Meet(value.type(), value.declared_type());
}

// The first node that does not fit if the declarations are believed. It edits types on the way.
const Node* FindMisfitUnderClaims(Graph& graph) {
  absl::flat_hash_set<const Value*> affected;
  const auto is_affected = [&](const Value* value) { return affected.contains(value); };
  for (Node& node : graph.Walk()) {
    const bool reads_a_claim = !affected.empty() && node.num_blocks() == 0 &&
                               std::ranges::any_of(node.inputs(), is_affected);
    if (reads_a_claim) {
      if (!CheckHooks(node).empty()) return &node;
      InferTypes(node);
    }
    for (Value& output : node.outputs()) {
      const std::optional<Type> believed = AsDeclared(output);
      if (!believed) return &node;
      if (reads_a_claim || *believed != output.type()) affected.insert(&output);
      if (*believed != output.type()) output.SetType(*believed);
    }
  }
  return nullptr;
}

// Whether one of the input's axes has a name that stands for another size too.
bool HasAmbiguousName(const Value& input) {
  const Graph& graph = input.block().graph();
  const Type own = graph.input_ports()[input.index()].type;
  if (!own.has_rank()) return false;
  for (const Value& other : graph.arguments()) {
    const Type claimed = graph.input_ports()[other.index()].type;
    if (!claimed.has_rank() || !other.type().has_rank() || claimed.rank() != other.type().rank()) {
      continue;
    }
    for (size_t axis = 0; axis < claimed.dims().size(); ++axis) {
      const Dim name = claimed.dim(axis);
      if (name.is_symbolic() && name != other.type().dim(axis) &&
          std::ranges::count(own.dims(), name) != 0) {
        return true;
      }
    }
  }
  return false;
}

bool HasUnknownShape(const Node& node) {
  if (node.is_boundary()) return false;
  for (const Value& output : node.outputs()) {
    if (!output.is_absent() && !output.type().has_rank()) return true;
  }
  return false;
}

}  // namespace

bool LeaksSharedAxisName(const Node& root, std::span<Value* const> replacements) {
  for (size_t i = 0; i < std::min(replacements.size(), root.num_outputs()); ++i) {
    const Value* input = replacements[i];
    if (input == nullptr || input->producer() != nullptr || input->block().owner() != nullptr) {
      continue;
    }
    const auto hides_shape = [](const Use& use) { return HasUnknownShape(use.user()); };
    if (std::ranges::any_of(root.output(i).uses(), hides_shape) && HasAmbiguousName(*input)) {
      return true;
    }
  }
  return false;
}

void DropContradictedClaims(Graph& graph, PassContext& context) {
  Savepoint trial(graph.module());
  const Node* misfit = FindMisfitUnderClaims(graph);
  trial.Rollback();
  if (misfit == nullptr) return;
  context.Warn(*misfit, "stale-value-info",
               "this does not fit the shapes that the model declares; those that inference does "
               "not confirm are dropped");
  for (Node& node : graph.Walk()) {
    for (Value& output : node.outputs()) {
      if (AsDeclared(output) == output.type()) continue;
      const Type proved = WithoutSymbols(output.type(), /*only_generated=*/true);
      output.SetDeclaredType(Meet(output.declared_type().WithoutShape(), proved).value_or(proved));
    }
  }
}

}  // namespace tenon::onnx
