#pragma once

// The steps on use lists and node lists that every edit takes, and so inlines.

#include <algorithm>

#include "lib/core/ir/editor.h"

namespace tenon::detail {

// A boundary has the largest order key, and counts as 0 when seen from the block's first node.
inline constexpr uint64_t kLastOrder = (uint64_t{1} << 52) - 1;
inline constexpr uint64_t kOrderStride = uint64_t{1} << 25;

[[gnu::always_inline]] inline void Editor::LinkUse(Use& use) {
  if (!use.value_) return;
  Link<Use>& head = use.value_->first_use_;
  use.back_ = &head;
  use.next_ = head;
  if (head) head->back_ = &use.next_;
  head = &use;
}

[[gnu::always_inline]] inline void Editor::UnlinkUse(Use& use) {
  if (!use.value_) return;
  *use.back_ = use.next_;
  if (use.next_) use.next_->back_ = use.back_;
}

inline void Editor::PointUse(Use& use, Value* value) {
  UnlinkUse(use);
  use.value_ = value;
  LinkUse(use);
}

// The list stays whole, and goes in front of that of `to`.
inline void Editor::MoveUses(Value& from, Value& to) {
  Use* last = &*from.first_use_;
  for (last->value_ = &to; last->next_; last->value_ = &to) last = &*last->next_;
  last->next_ = to.first_use_;
  if (last->next_) last->next_->back_ = &last->next_;
  to.first_use_ = from.first_use_;
  to.first_use_->back_ = &to.first_use_;
  from.first_use_ = nullptr;
}

// Most values have a use or two, so with nothing to record or pass on, this makes no call.
inline void Editor::ReplaceAllUses(Value& from, Value& to, Caller at) {
  ModuleState& state = State(from.module());
  if (IsObserved(state) || AnnotationsOf(from) != nullptr ||
      AnnotationsOf(from.owner()) != nullptr || !state.arena.Holds(&to) || to.is_erased()) {
    return ReplaceAllUsesInGeneral(from, to, at);
  }
  if (&from == &to || !from.has_uses()) return;
  ++state.revision;
  MoveUses(from, to);
}

// A tombstone remembers its operands without being among their uses.
[[gnu::always_inline]] inline void Editor::SetErased(Node& node, bool is_erased) {
  const auto relink = [is_erased](auto* uses, size_t count) {
    for (auto& use : std::span(uses, count)) is_erased ? UnlinkUse(use) : LinkUse(use);
  };
  node.is_erased_ = is_erased;
  if (node.has_input_list_) [[unlikely]] {
    relink(node.extra().inputs.data.get(), node.extra().inputs.size);
  } else {
    relink(&Beside<Use>(&node, sizeof(Node)), node.num_inline_inputs_);
  }
}

inline void Editor::LinkNode(Node& node, Node& previous) {
  Node& next = *previous.next_;
  node.block_ = previous.block_;
  node.previous_ = &previous;
  node.next_ = &next;
  previous.next_ = &node;
  next.previous_ = &node;
  const uint64_t low = previous.is_boundary_ ? 0 : previous.order_;
  const uint64_t gap = next.order_ - low;
  node.order_ = low + std::min(gap / 2, kOrderStride);
  if (gap < 2) Renumber(node);
}

inline void Editor::UnlinkNode(Node& node) {
  node.previous_->next_ = node.next_;
  node.next_->previous_ = node.previous_;
}

}  // namespace tenon::detail
