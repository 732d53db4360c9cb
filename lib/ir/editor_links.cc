// Use lists, node lists and order keys. Edits and their undoing share these.

#include <bit>
#include <limits>

#include "lib/ir/editor.h"

namespace tenon::detail {
namespace {

// A boundary has the largest key, and counts as 0 when seen from the block's first node.
constexpr uint64_t kOrderStride = uint64_t{1} << 32;

// Null while the list has room for one more item, otherwise larger storage for it.
template <class T>
T* Regrow(Arena& arena, const ArenaList<T>& list) {
  const uint32_t size = list.size;
  if (list.has_grown && (size == 0 || !std::has_single_bit(size))) return nullptr;
  const size_t capacity = std::bit_ceil(size + 1);
  auto* items = static_cast<T*>(arena.Allocate(capacity * sizeof(T)));
  std::uninitialized_default_construct_n(items, capacity);
  return items;
}

}  // namespace

void Editor::LinkUse(Use& use) {
  if (!use.value_) return;
  Link<Use>& head = use.value_->first_use_;
  use.previous_ = nullptr;
  use.next_ = head;
  if (head) head->previous_ = &use;
  head = &use;
}

void Editor::UnlinkUse(Use& use) {
  if (!use.value_) return;
  (use.previous_ ? use.previous_->next_ : use.value_->first_use_) = use.next_;
  if (use.next_) use.next_->previous_ = use.previous_;
}

void Editor::PointUse(Use& use, Value* value) {
  UnlinkUse(use);
  use.value_ = value;
  LinkUse(use);
}

// A tombstone remembers its operands without being among their uses.
void Editor::SetErased(Node& node, bool is_erased) {
  node.is_erased_ = is_erased;
  for (size_t i = 0; i < node.inputs_.size; ++i) {
    is_erased ? UnlinkUse(node.inputs_[i]) : LinkUse(node.inputs_[i]);
  }
}

void Editor::LinkNode(Node& node, Node& previous) {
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

void Editor::UnlinkNode(Node& node) {
  node.previous_->next_ = node.next_;
  node.next_->previous_ = node.previous_;
}

// Spreads out the keys of the smallest window of n nodes around `node` that spans more than n*n
// keys, which takes amortized logarithmic time.
void Editor::Renumber(Node& node) {
  Node* first = &node;
  Node* last = &node;
  for (uint64_t count = 1;;) {
    const bool at_start = first->previous_->is_boundary_;
    const bool at_end = last->next_->is_boundary_;
    const uint64_t low = at_start ? 0 : first->previous_->order_;
    const uint64_t step = std::min((last->next_->order_ - low) / (count + 1), kOrderStride);
    if (step > count + 16 || (at_start && at_end)) {
      for (uint64_t i = 1; i <= count; ++i, first = &*first->next_) first->order_ = low + i * step;
      return;
    }
    if (!at_start) first = &*first->previous_;
    if (!at_end) last = &*last->next_;
    count += (at_start ? 0 : 1) + (at_end ? 0 : 1);
  }
}

void Editor::InsertUse(Node& node, size_t index, Value* value) {
  ArenaList<Use>& list = node.inputs_;
  if (Use* larger = Regrow(State(node.module()).arena, list)) {
    for (size_t i = 0; i < list.size; ++i) {
      larger[i].user_ = &node;
      PointUse(larger[i], list[i].value_.get());
      PointUse(list[i], nullptr);
    }
    list.data = larger;
    list.has_grown = 1;
  }
  list[list.size].user_ = &node;
  for (size_t i = list.size++; i > index; --i) PointUse(list[i], list[i - 1].value_.get());
  PointUse(list[index], value);
}

void Editor::RemoveUse(Node& node, size_t index) {
  ArenaList<Use>& list = node.inputs_;
  for (size_t i = index; i + 1 < list.size; ++i) PointUse(list[i], list[i + 1].value_.get());
  PointUse(list[--list.size], nullptr);
}

void Editor::InsertValue(Node& node, size_t index, Value& value) {
  ArenaList<Link<Value>>& list = node.outputs_;
  if (Link<Value>* larger = Regrow(State(node.module()).arena, list)) {
    for (size_t i = 0; i < list.size; ++i) larger[i] = list[i];
    list.data = larger;
    list.has_grown = 1;
  }
  for (size_t i = list.size++; i > index; --i) {
    list[i] = list[i - 1];
    list[i]->index_ = i;
  }
  list[index] = &value;
  value.index_ = index;
  value.removed_ = 0;
}

void Editor::RemoveValue(Node& node, size_t index) {
  ArenaList<Link<Value>>& list = node.outputs_;
  list[index]->removed_ = 1;
  --list.size;
  for (size_t i = index; i < list.size; ++i) {
    list[i] = list[i + 1];
    list[i]->index_ = i;
  }
}

void Editor::PutAttributes(Node& node, AttributeArray* attributes) {
  node.attributes_ = attributes;
  node.has_attribute_reference_ = std::ranges::any_of(View(attributes), [](const auto& attribute) {
    return attribute.value.kind() == AttributeKind::kReference;
  });
}

}  // namespace tenon::detail
