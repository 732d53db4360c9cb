#include "lib/core/ir/accepted_nodes.h"

#include <bit>

#include "lib/core/ir/editor.h"

namespace tenon::detail {

[[gnu::always_inline]] inline AcceptedNodes::Key AcceptedNodes::KeyOf(const Node& node) {
  constexpr uintptr_t kPastTheEnd = 1;
  constexpr uintptr_t kAbsent = 2;
  const auto mark = [&](size_t index) {
    if (index >= node.num_inputs()) return kPastTheEnd;
    const Value* operand = Editor::Input(node, index);
    return operand != nullptr ? std::bit_cast<uintptr_t>(operand->type()) : kAbsent;
  };
  return {&node.op(), {mark(0), mark(1), mark(2)}};
}

[[gnu::always_inline]] inline size_t AcceptedNodes::PlaceOf(const Key& key) {
  const auto sum = reinterpret_cast<uintptr_t>(key.op) + 3 * key.operands[0] + 5 * key.operands[1];
  return sum * 0x9e3779b97f4a7c15 >> (64 - kPlaceBits);
}

[[gnu::flatten]] Type AcceptedNodes::Find(const Node& node) const {
  const Value* output = Editor::OutputIfPlain(node);
  if (output == nullptr) return {};
  const Key key = KeyOf(node);
  const Entry& entry = entries_[PlaceOf(key)];
  if (entry.key.op != key.op || entry.key.operands[0] != key.operands[0] ||
      entry.key.operands[1] != key.operands[1] || entry.key.operands[2] != key.operands[2] ||
      output->is_absent()) {
    return {};
  }
  const Attributes attributes = AttributeArray::View(Editor::AttributesOf(node));
  if (attributes.empty()) return entry.attribute.value.is_null() ? entry.result : Type();
  // The names are interned.
  const bool is_same = attributes.size() == 1 &&
                       attributes[0].name.data() == entry.attribute.name.data() &&
                       attributes[0].value == entry.attribute.value;
  return is_same ? entry.result : Type();
}

void AcceptedNodes::Add(const Node& node, Type result) {
  const Value* output = Editor::OutputIfPlain(node);
  const Attributes attributes = node.attributes();
  if (output == nullptr || output->is_absent() || attributes.size() > 1) return;
  const NamedAttribute attribute = attributes.empty() ? NamedAttribute() : attributes[0];
  // Any other might keep a weight alive.
  if (attribute.value.kind() > AttributeKind::kFloat &&
      attribute.value.kind() != AttributeKind::kInts) {
    return;
  }
  const Key key = KeyOf(node);
  entries_[PlaceOf(key)] = {key, result, attribute};
}

}  // namespace tenon::detail
