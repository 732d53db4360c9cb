#pragma once

#include <array>
#include <cstdint>

#include "tenon/ir/node.h"

namespace tenon::detail {

// What the hooks gave for some recent nodes, of operators with OpDef::hooks_read_only_types. A
// model repeats its layers, and reading, verifying and inferring each ask about every node.
class AcceptedNodes {
 public:
  // The type of the output; untyped if no like node is known.
  Type Find(const Node& node) const;
  // Ignores a node that it cannot hold.
  void Add(const Node& node, Type result);

 private:
  static constexpr int kPlaceBits = 8;

  struct Key {
    const Operator* op = nullptr;
    // The address of each operand's type, or one of the marks in KeyOf.
    std::array<uintptr_t, 3> operands = {};
  };
  struct Entry {
    Key key;
    Type result;
    NamedAttribute attribute;
  };

  static Key KeyOf(const Node& node);
  static size_t PlaceOf(const Key& key);

  std::array<Entry, size_t{1} << kPlaceBits> entries_;
};

}  // namespace tenon::detail
