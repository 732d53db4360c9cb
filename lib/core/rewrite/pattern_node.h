#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lib/core/support/access.h"
#include "tenon/ir/context.h"
#include "tenon/ir/module.h"
#include "tenon/rewrite/trait_patterns.h"

namespace tenon {

struct detail::PatternNode {
  enum class Kind : uint8_t { kAny, kConstant, kOp, kMaybe, kRest, kAnyOf, kAllOf };
  static constexpr size_t kAnyOutput = ~size_t{0};

  struct Guard {
    std::function<bool(const Value&)> accepts;
    Caller where;
  };
  struct AttributeTest {
    std::string name;
    // If there is one, it stands in the place of `value`.
    std::optional<std::string> variable;
    Attribute value;
    Attribute fallback;
    Caller where;
  };
  struct UserTest {
    Pattern user;
    bool is_for_all = false;
    Caller where;
  };

  Kind kind = Kind::kAny;
  // `op` points into the text, which copies of this node share.
  OpName op;
  std::shared_ptr<const std::string> op_text;
  // Of a kOp that names no operator.
  Trait traits = Trait::kNone;
  std::vector<Pattern> children;
  std::vector<std::string> variables;
  bool one_use = false;
  std::vector<Guard> guards;
  size_t output = 0;
  std::vector<AttributeTest> attributes;
  std::vector<UserTest> users;

  // These follow from the rest.

  // It is a tree of first outputs and their operands, which needs no search.
  bool is_plain = true;
  // How often it and its children name a variable for a value.
  size_t most_bindings = 0;
  // It describes a node: it is an Op, or is made of those.
  bool is_rooted = false;
  // That node's value may be another output than its first.
  bool has_later_output = false;
  // HeadBit of each operator that the node can have.
  uint64_t head_bits = 0;
};

inline const detail::PatternNode& PartOf(const Pattern& pattern) {
  return detail::Access::node(pattern);
}

// Most variables differ in their first letter, which spares a call.
inline bool IsSameVariable(std::string_view a, std::string_view b) {
  return a.size() == b.size() && (a.empty() || (a[0] == b[0] && (a.size() == 1 || a == b)));
}

inline uint64_t HeadBit(const OpName& op) { return uint64_t{1} << (op.hash() % 64); }

// Whether the node has the operator that a kOp names, or one that declares its traits.
[[gnu::always_inline]] inline bool HasOperatorOf(const detail::PatternNode& op, const Node& node) {
  return op.traits == Trait::kNone ? node.Is(op.op) : HasTrait(node.def(), op.traits);
}

// For a node that has. At a version that has no definition, a familiar name may mean something
// else.
[[gnu::always_inline]] inline bool IsOpaqueTo(const detail::PatternNode& op, const Node& node) {
  return node.has_attribute_reference() ||
         (!node.op().is_known && node.module().context().GetOperator(op.op, 0).is_known);
}

// HasOperatorOf, for any rooted pattern.
bool CanBeRootOf(const detail::PatternNode& pattern, const Node& node);

// "Add(x, Const(c))", cut short where it is deep or wide.
std::string SpellPattern(const detail::PatternNode& pattern);
// "Add | Sub": what CanBeRootOf accepts.
std::string SpellRoot(const detail::PatternNode& pattern);

}  // namespace tenon
