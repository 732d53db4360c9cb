#include "lib/core/rewrite/worklist.h"

#include "lib/core/ir/editor.h"
#include "lib/core/rewrite/pacing.h"
#include "lib/core/rewrite/rewrite_checks.h"

namespace tenon {

Worklist::Worklist(const Graph& graph)
    : prefetches_operands_(detail::OperandsAhead::Pays(graph.module())) {
  const size_t ids = graph.module().node_id_limit();
  // Growing would copy them all, and what is reserved takes no memory until it is used.
  entries_.reserve(2 * ids);
  entries_.resize(ids);
  initial_.reserve(ids);
  AddInitial(graph);
}

void Worklist::AddInitial(const Block& block) {
  Entry* const entries = entries_.data();
  auto rank = static_cast<uint32_t>(initial_.size());
  int64_t ports = 0;
  for (Node* node = block.first(); node != nullptr; node = node->next()) {
    initial_.push_back(node);
    ports += SizeInPorts(*node);
    entries[node->id()] = {.rank = ++rank, .is_queued = true};
    if (node->num_blocks() == 0) continue;
    for (const Block* child : detail::Editor::Blocks(*node)) AddInitial(*child);
    if (last_ranks_.empty()) last_ranks_.resize(entries_.size());
    rank = last_ranks_[node->id()] = static_cast<uint32_t>(initial_.size());
  }
  initial_ports_ += ports;
}

uint32_t Worklist::LastRankIn(const Node& node) const {
  const bool may_have_one = node.num_blocks() > 0 && node.id() < last_ranks_.size();
  const uint32_t last = may_have_one ? last_ranks_[node.id()] : 0;
  return last != 0 ? last : entries_[node.id()].rank;
}

bool Worklist::IsAhead(const Node& node) const {
  return node.id() < entries_.size() && entries_[node.id()].rank > next_;
}

void Worklist::Push(Node& node, bool needs_inference) {
  if (node.is_erased()) return;
  if (node.is_boundary() && node.block().owner() != nullptr) {
    return Push(*node.block().owner(), needs_inference);
  }
  if (node.id() >= entries_.size()) entries_.resize(node.module().node_id_limit());
  Entry& entry = entries_[node.id()];
  entry.needs_inference |= needs_inference;
  if (entry.is_queued) return;
  entry.is_queued = true;
  if (entry.rank == 0) entry.rank = node.is_boundary() ? kLastRank : current_rank_;
  // An owner is inferred with all that is nested in it, so it waits for the wave to leave its
  // blocks, and does not come again for each of their results.
  const uint64_t rank = entry.rank < current_rank_ ? LastRankIn(node) : entry.rank;
  again_.push({rank << 32 | node.id(), &node});
}

void Worklist::PushUsers(const Value& value, bool needs_inference) {
  value.AnyUse([&](const Use& use) {
    Push(use.user(), needs_inference);
    return false;
  });
}

// A pattern that asks for one use may match now, at that user or at the node after it.
[[gnu::always_inline]] inline void Worklist::PushLastUser(const Value* value) {
  if (value == nullptr || !value->has_one_use()) return;
  Node& user = detail::Editor::FirstUser(*value);
  Push(user, /*needs_inference=*/false);
  if (!user.is_boundary() && user.num_outputs() == 1 && user.output().has_one_use()) {
    PushUsers(user.output(), /*needs_inference=*/false);
  }
}

void Worklist::PushConcerned(std::span<const Edit> edits, const EditedNodes& edited) {
  for (const Edit& edit : edits) {
    Node& node = edit.node();
    if (edit.kind() == EditKind::kErase) {
      detail::Editor::AllInputs(node, [this](size_t, const Value* operand) {
        PushLastUser(operand);
        return true;
      });
    } else if (edit.kind() == EditKind::kSetType) {
      PushUsers(*edit.value(), /*needs_inference=*/true);
    } else if (ChangesComputation(edit) && !node.is_erased()) {
      Push(node, edited.NeedsInference(edit));
      if (edit.kind() == EditKind::kSetInput) PushLastUser(edit.value());
      if (node.is_boundary() || node.num_outputs() == 0) continue;
      // A constant's users read its attribute; any other node's may match through it.
      if (node.def().role == Role::kConstant) {
        PushUsers(node.output(), /*needs_inference=*/true);
      } else if (!IsAhead(node)) {
        PushUsers(node.output(), /*needs_inference=*/false);
      }
    }
  }
}

}  // namespace tenon
