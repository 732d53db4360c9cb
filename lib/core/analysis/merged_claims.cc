#include "lib/core/analysis/merged_claims.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/container/inlined_vector.h>
#include <absl/strings/str_cat.h>

#include <utility>
#include <vector>

#include "lib/core/ir/editor.h"
#include "tenon/ir/module.h"

namespace tenon {
namespace {

// A reader of `from` now reads `to`.
struct Redirection {
  const Value* from;
  Value* to;
  bool operator==(const Redirection&) const = default;
};

// `claimed`, with only what `a` or `b` says too.
Type Confirmed(Type claimed, Type a, Type b) {
  if (!claimed.is_tensor() || !claimed.has_rank() || claimed == a || claimed == b) return claimed;
  const auto has_its_rank = [&](Type type) {
    return type.has_rank() && type.rank() == claimed.rank();
  };
  if (!has_its_rank(a) && !has_its_rank(b)) return claimed.WithoutShape();
  absl::InlinedVector<Dim, 6> dims(claimed.dims().begin(), claimed.dims().end());
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const auto confirms = [&](Type type) {
      return has_its_rank(type) && type.dim(axis) == dims[axis];
    };
    if (!confirms(a) && !confirms(b)) dims[axis] = Dim();
  }
  return claimed.WithDims(dims);
}

// The index of each output that claims more than is proved of the value that has its name.
absl::flat_hash_map<const Value*, size_t> FindClaimingOutputs(const Graph& graph) {
  absl::flat_hash_map<const Value*, size_t> outputs;
  for (size_t i = 0; i < graph.num_results(); ++i) {
    const Value* value = graph.boundary().input_slot(i);
    const Port& port = graph.output_ports()[i];
    if (value != nullptr && !value->is_erased() && value->producer() != nullptr &&
        value->name() == port.name && Confirmed(port.type, value->type(), {}) != port.type) {
      outputs.emplace(value, i);
    }
  }
  return outputs;
}

}  // namespace

void WeakenMergedClaims(Savepoint& start) {
  if (!start.changed() || detail::Editor::State(start.module()).has_only_erased) return;
  const Graph& main = start.module().main();
  auto outputs = FindClaimingOutputs(main);
  std::vector<Redirection> redirections;
  absl::flat_hash_set<std::pair<const Value*, size_t>> former_outputs;
  const std::span<const Edit> edits = start.edits();
  for (size_t i = 0; i < edits.size(); ++i) {
    detail::Editor::PrefetchAfter(edits, i);
    const Edit& edit = edits[i];
    if (edit.kind() != EditKind::kSetInput || edit.value() == nullptr) continue;
    // An erased reader counts: it may have given way to a twin that reads the same value.
    const Node& reader = edit.node();
    if (&reader == &main.boundary()) {
      former_outputs.emplace(edit.value(), edit.index());
    } else if (edit.index() < reader.num_inputs()) {
      const Redirection step{edit.value(), detail::Editor::Input(reader, edit.index())};
      if (step.to != nullptr && step.to != step.from &&
          (step.to->declared_type().has_rank() || outputs.contains(step.to)) &&
          (redirections.empty() || redirections.back() != step)) {
        redirections.push_back(step);
      }
    }
  }
  for (const auto& [from, to] : redirections) {
    if (to->is_erased() || to->producer() == nullptr) continue;
    const Type kept = Confirmed(to->declared_type(), to->type(), from->declared_type());
    if (kept != to->declared_type()) to->SetDeclaredType(kept);
    const auto output = outputs.find(to);
    if (output == outputs.end() || former_outputs.contains({from, output->second})) continue;
    to->SetName(absl::StrCat(to->name(), "_shared"));
    outputs.erase(output);
  }
}

}  // namespace tenon
