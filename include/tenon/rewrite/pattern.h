#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "tenon/ir/node.h"

namespace tenon {

/// A pattern variable: `constexpr Var x{"x"};`. It matches any value, and the same one wherever it
/// appears again.
struct Var {
  /// Variables of one name are the same variable.
  std::string_view name;
};

namespace detail {
struct PatternNode;
}

/// A tree that describes a value and the nodes that compute it.
class Pattern {
 public:
  /// Any value, bound to `variable`.
  Pattern(Var variable);

  /// Also binds the matched value to `variable`.
  Pattern As(Var variable) const;
  /// Only if nothing else uses the value.
  Pattern OneUse() const;
  /// Only if `guard` accepts the value.
  Pattern Where(std::function<bool(const Value&)> guard, Caller at = Caller::current()) const;

  /// On an Op: the value is that output of the node, or any output, and not the first.
  Pattern Output(size_t index, Caller at = Caller::current()) const;
  Pattern AnyOutput(Caller at = Caller::current()) const;
  /// On an Op: only if the node's attribute equals `value`. One that the node lacks counts as
  /// `fallback`.
  Pattern With(std::string_view attribute, Attribute value, Attribute fallback = {},
               Caller at = Caller::current()) const;
  /// The same, but binds the attribute to `variable`, for Match::attribute. It must be equal
  /// wherever that variable appears again.
  Pattern With(std::string_view attribute, Var variable, Attribute fallback = {},
               Caller at = Caller::current()) const;
  /// Only if a node that reads the value matches `user`, an Op. Each call asks for another node.
  /// The node through which the pattern came to the value does not count.
  Pattern UsedBy(const Pattern& user, Caller at = Caller::current()) const;
  /// Only if every node that reads the value matches `user`. What that binds anew is forgotten.
  Pattern OnlyUsedBy(const Pattern& user, Caller at = Caller::current()) const;

 private:
  friend struct detail::Access;
  explicit Pattern(std::shared_ptr<const detail::PatternNode> node);

  std::shared_ptr<const detail::PatternNode> node_;
};

/// The first output of an `op` with exactly these operands. A node with more or fewer does not
/// match, unless the list ends in Rest() or the missing ones are Maybe().
Pattern OpWith(const OpName& op, std::vector<Pattern> operands);
/// The same with the operands as arguments: `Op(kAdd, x, Const(c))`.
template <class... Patterns>
Pattern Op(const OpName& op, const Patterns&... operands) {
  return OpWith(op, {Pattern(operands)...});
}
/// An `op` with any operands.
Pattern AnyOp(const OpName& op);
/// A constant, bound to `variable`.
Pattern Const(Var variable);
/// An operand that may be absent; its variables are then bound to nothing.
Pattern Maybe(const Pattern& operand);
/// As the last operand: any further ones.
Pattern Rest();
/// Each alternative, in turn.
Pattern AnyOf(std::vector<Pattern> alternatives);
/// Several roots, each an Op and each another node. Each later one shares a variable with those
/// before it, and is found among the users of that value.
Pattern AllOf(std::vector<Pattern> roots, Caller at = Caller::current());

}  // namespace tenon
