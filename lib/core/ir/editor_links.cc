// Use lists, node lists and order keys. Edits and their undoing share these.

#include "lib/core/ir/editor_links.h"

#include <bit>
#include <memory>

namespace tenon::detail {
namespace {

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

NodeExtra& Editor::ExtraOf(ModuleState& state, Node& node) {
  if (!node.has_extra_) {
    // Every walk reads that of a node with blocks, so it lies among the nodes.
    void* memory = node.def().block_signature
                       ? state.arena.Allocate(sizeof(NodeExtra))
                       : state.details.Allocate(state.arena, sizeof(NodeExtra));
    auto* extra = new (memory) NodeExtra;
    extra->attributes = node.details_;
    node.details_ = &Beside<AttributeArray>(extra, 0);
    node.has_extra_ = 1;
  }
  return node.extra();
}

void Editor::InsertUse(Node& node, size_t index, Value* value) {
  const size_t count = node.num_inputs();
  if (node.has_input_list_ || count == node.inline_capacity_) {
    ModuleState& state = State(node.module());
    ArenaList<ListedUse>& list = ExtraOf(state, node).inputs;
    list.size = count;
    if (ListedUse* larger = Regrow(state.arena, list)) {
      for (size_t i = 0; i < count; ++i) {
        larger[i].user_link = &node;
        PointUse(larger[i], Input(node, i));
        PointUse(node.use(i), nullptr);
      }
      list.data = larger;
      list.has_grown = 1;
      node.has_input_list_ = 1;
    }
    list[list.size++].user_link = &node;
  } else {
    ++node.num_inline_inputs_;
  }
  for (size_t i = count; i > index; --i) PointUse(node.use(i), Input(node, i - 1));
  PointUse(node.use(index), value);
}

void Editor::RemoveUse(Node& node, size_t index) {
  const size_t last = node.num_inputs() - 1;
  for (size_t i = index; i < last; ++i) PointUse(node.use(i), Input(node, i + 1));
  PointUse(node.use(last), nullptr);
  if (node.has_input_list_) {
    node.extra().inputs.size = last;
  } else {
    node.num_inline_inputs_ = last;
  }
}

ArenaList<Link<Value>>& Editor::OutputList(Node& node) {
  ModuleState& state = State(node.module());
  ArenaList<Link<Value>>& list = ExtraOf(state, node).outputs;
  if (!node.has_output_list_ && node.has_inline_output_) {
    list.data = new (state.arena.Allocate(sizeof(Link<Value>))) Link<Value>;
    list[list.size++] = &node.value(0);
  }
  node.has_output_list_ = 1;
  return list;
}

void Editor::InsertValue(Node& node, size_t index, Value& value) {
  ArenaList<Link<Value>>& list = OutputList(node);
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
  value.is_removed_ = 0;
}

void Editor::RemoveValue(Node& node, size_t index) {
  ArenaList<Link<Value>>& list = OutputList(node);
  list[index]->is_removed_ = 1;
  --list.size;
  for (size_t i = index; i < list.size; ++i) {
    list[i] = list[i + 1];
    list[i]->index_ = i;
  }
}

void Editor::PutAttributes(Node& node, AttributeArray* attributes) {
  (node.has_extra_ ? node.extra().attributes : node.details_) = attributes;
  node.has_attribute_reference_ = attributes != nullptr && attributes->has_reference;
}

void Editor::PutBlocks(Node& node, const BlockArray* blocks) {
  ExtraOf(State(node.module()), node).blocks = blocks;
  node.has_blocks_ = blocks != nullptr;
}

}  // namespace tenon::detail
