#include "python/src/retyping.h"

#include <algorithm>
#include <unordered_map>

#include "tenon/onnx/interface.h"
#include "tenon/shape/inference.h"
#include "tenon/verify/verifier.h"

namespace tenon::python {
namespace {

bool IsUntyped(const Value& value) { return !value.is_absent() && value.type().is_unknown(); }

bool IsVague(const Value& value) {
  const Type type = value.type();
  return IsUntyped(value) ||
         (type.is_tensor() && (!type.has_rank() || type.element_type() == ElementType::kUnknown));
}

}  // namespace

void InferUntyped(const Savepoint& edits) {
  // With the line to blame.
  std::unordered_map<const Node*, Caller> waiting;
  for (const Edit& edit : edits.edits()) {
    const Node& node = edit.node();
    const bool gives_type = edit.kind() == EditKind::kCreate || edit.kind() == EditKind::kSetType ||
                            edit.kind() == EditKind::kInsertOutput;
    if (gives_type && !node.is_erased() && !node.is_boundary() && node.op().is_known &&
        !waiting.contains(&node) && std::ranges::any_of(node.outputs(), IsUntyped)) {
      waiting.emplace(&node, edit.where());
    }
  }
  if (waiting.empty() || !VerifyChanges(edits).empty()) return;
  for (Graph* graph : edits.module().graphs()) {
    for (Node& node : graph->Walk()) {
      const auto found = waiting.find(&node);
      if (found == waiting.end() || std::ranges::none_of(node.outputs(), IsVague)) continue;
      const Caller at = found->second;
      InferTypes(node, at);
      for (const Value& output : node.outputs()) {
        if (IsUntyped(output)) continue;
        for (const Use& use : output.uses()) waiting.emplace(&use.user(), at);
      }
    }
  }
}

void RedeclareInput(Graph& graph, Index index, Port port) {
  const size_t place = index.Below(graph.num_arguments(), "port");
  const Type declared = graph.input_ports()[place].type;
  if (!graph.is_main() || port.type.is_unknown() || port.type == declared) {
    return graph.SetInputPort(index, std::move(port));
  }
  Value& input = graph.argument(place);
  const Type old = input.type();
  const auto has_old_rank = [old](Type type) {
    return type.is_tensor() && type.has_rank() && old.has_rank() && type.rank() == old.rank();
  };
  Type type = port.type;
  const bool keeps_rank = has_old_rank(type) && has_old_rank(declared);
  std::vector<Dim> dims;
  std::vector<onnx::InputSize> forgotten;
  for (size_t axis = 0; has_old_rank(declared) && axis < old.dims().size(); ++axis) {
    // A name that a file gave to several axes stays a claim.
    const bool stays = keeps_rank && type.dim(axis).IsSameAs(declared.dim(axis));
    if (keeps_rank) dims.push_back(stays ? old.dim(axis) : type.dim(axis));
    if (!stays) forgotten.push_back({place, axis, Dim()});
  }
  // Forgetting breaks nothing, so that any fault is of the edits at the user's line.
  if (!forgotten.empty()) onnx::SetInputSizes(graph, forgotten);
  if (keeps_rank) {
    type = type.WithDims(dims);
  } else {
    input.SetType(old.WithoutShape(), index.where());
    onnx::SetInputSizes(graph, {});
  }
  input.SetDeclaredType({}, index.where());
  input.SetType(type, index.where());
  graph.SetInputPort(index, std::move(port));
  InferTypes(graph, index.where());
}

}  // namespace tenon::python
