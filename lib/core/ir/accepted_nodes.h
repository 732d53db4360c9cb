#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

#include "tenon/ir/node.h"

namespace tenon::detail {

// What the hooks gave for some recent nodes, of operators with OpDef::hooks_read_only_types. A
// model repeats its layers, and reading, verifying and inferring each ask about every node.
class AcceptedNodes {
 public:
  // Whether it can hold such a node.
  static bool Takes(const Node& node) {
    return node.def().hooks_read_only_types && node.num_inputs() <= kMostOperands &&
           node.num_outputs() == 1 && node.num_blocks() == 0 && !node.has_attribute_reference();
  }

  // The type of the output; untyped if no like node is known.
  Type Find(const Node& node) const {
    const Key key = KeyOf(node);
    const Entry& entry = entries_[key.Place()];
    if (entry.key != key || node.output().is_absent()) return {};
    const Attributes attributes = node.attributes();
    if (attributes.empty()) return entry.attribute.value.is_null() ? entry.result : Type();
    // The names are interned.
    const bool is_same = attributes.size() == 1 &&
                         attributes[0].name.data() == entry.attribute.name.data() &&
                         attributes[0].value == entry.attribute.value;
    return is_same ? entry.result : Type();
  }

  void Add(const Node& node, Type result) {
    const Attributes attributes = node.attributes();
    if (attributes.size() > 1 || node.output().is_absent()) return;
    const NamedAttribute attribute = attributes.empty() ? NamedAttribute() : attributes[0];
    // Any other might keep a weight alive.
    if (attribute.value.kind() > AttributeKind::kFloat &&
        attribute.value.kind() != AttributeKind::kInts) {
      return;
    }
    const Key key = KeyOf(node);
    entries_[key.Place()] = {key, result, attribute};
  }

 private:
  static constexpr size_t kMostOperands = 3;
  static constexpr int kPlaceBits = 8;

  struct Key {
    const Operator* op = nullptr;
    // The addresses of the operands' types, or one of the marks below.
    std::array<uintptr_t, kMostOperands> operands = {};

    bool operator==(const Key& other) const {
      return op == other.op && operands[0] == other.operands[0] &&
             operands[1] == other.operands[1] && operands[2] == other.operands[2];
    }
    size_t Place() const {
      const uint64_t sum = reinterpret_cast<uintptr_t>(op) + 3 * operands[0] + 5 * operands[1];
      return sum * 0x9e3779b97f4a7c15 >> (64 - kPlaceBits);
    }
  };
  struct Entry {
    Key key;
    Type result;
    NamedAttribute attribute;
  };
  static constexpr uintptr_t kPastTheEnd = 1;
  static constexpr uintptr_t kAbsent = 2;

  static Key KeyOf(const Node& node) {
    Key key = {&node.op(), {kPastTheEnd, kPastTheEnd, kPastTheEnd}};
    for (size_t i = 0, count = node.num_inputs(); i < count; ++i) {
      const Value* operand = node.input_slot(i);
      key.operands[i] = operand != nullptr ? std::bit_cast<uintptr_t>(operand->type()) : kAbsent;
    }
    return key;
  }

  std::array<Entry, size_t{1} << kPlaceBits> entries_;
};

}  // namespace tenon::detail
