#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tenon/ir/builder.h"
#include "tenon/rewrite/pattern.h"
#include "tenon/shape/inference.h"

namespace tenon {

class PassContext;
namespace detail {
struct Binding {
  std::string_view name;
  Value* value;
  // In the place of the value, for a variable of an attribute.
  const Attribute* attribute = nullptr;
};
// A variable, with the line that asks for it.
struct VarAt {
  VarAt(Var asked, Caller at = Caller::current()) : variable(asked), where(at) {}
  Var variable;
  Caller where;
};
}  // namespace detail

/// A whole match of a rule's pattern, and a builder that inserts before its root.
class Match : public Builder {
 public:
  /// The node that the outermost Op matched.
  Node& root() const { return *roots_.front(); }
  /// Those of an AllOf, in its order.
  Node& root(Index index) const { return *roots_[index.Below(roots_.size(), "root")]; }
  size_t num_roots() const { return roots_.size(); }
  /// The value bound to a variable; none if it is in a Maybe or AnyOf that did not use it.
  Operand operator[](detail::VarAt variable) const;
  /// The node that produces it.
  Node& node(Var variable, Caller at = Caller::current()) const;
  /// The constant tensor that it is.
  const Tensor& tensor(Var variable, Caller at = Caller::current()) const;
  /// The attribute that Pattern::With bound; null if the node lacks it and there is no fallback.
  const Attribute& attribute(Var variable, Caller at = Caller::current()) const;

  /// What symbolic inference knows at this point.
  const ShapeFacts& facts() const { return *facts_; }
  /// The pass that applies the rule: its options, messages and counters.
  PassContext& pass() const { return *pass_; }

 private:
  friend struct detail::Access;
  Match(std::span<Node* const> roots, std::span<const detail::Binding> bindings,
        const ShapeFacts& facts, PassContext& pass)
      : Builder(Before(*roots.front())),
        roots_(roots),
        bindings_(bindings),
        facts_(&facts),
        pass_(&pass) {}

  std::span<Node* const> roots_;
  std::span<const detail::Binding> bindings_;
  const ShapeFacts* facts_;
  PassContext* pass_;
};

/// What a rule returns: a value for each of the root's outputs, or null to decline.
class Replacement {
 public:
  /// Declines. Whatever the rule built or edited is undone.
  Replacement(std::nullptr_t = nullptr, Caller at = Caller::current()) : where_(at) {}
  /// The same with a reason, for RunOptions::explain. It must last as long as the rule.
  static Replacement Decline(std::string_view reason, Caller at = Caller::current()) {
    Replacement replacement(nullptr, at);
    replacement.reason_ = reason;
    return replacement;
  }
  /// For the root's output that the pattern describes; its others must be unused, or the rule
  /// declines.
  Replacement(Operand value) : first_(value.get()), where_(value.where()) {}
  Replacement(Value& value) : first_(&value) {}
  Replacement(Value* value, Caller at = Caller::current()) : first_(value), where_(at) {}
  /// One for each output, null for an unused one.
  Replacement(std::vector<Value*> values) : all_(std::move(values)) {}
  /// A matched value, and what takes its place.
  struct Pair {
    Operand old_value;
    Operand new_value;
  };
  /// For any matched values: `Replacement::Of({{m[q], a}, {m[k], b}})`. The rewriter puts the new
  /// nodes where all users see them, and declines if there is no such place.
  static Replacement Of(std::vector<Pair> pairs, Caller at = Caller::current()) {
    Replacement replacement(nullptr, at);
    replacement.pairs_ = std::move(pairs);
    return replacement;
  }
  /// The rule made its edits itself, and may have erased the root. With no edits it declines.
  static Replacement InPlace() {
    Replacement replacement;
    replacement.in_place_ = true;
    return replacement;
  }

  /// For whoever called the rule: which of those it returned.
  bool declines() const { return first_ == nullptr && !all_ && !in_place_ && pairs_.empty(); }
  bool in_place() const { return in_place_; }
  std::span<Value* const> values() const {
    return all_ ? std::span<Value* const>(*all_) : std::span<Value* const>(&first_, 1);
  }
  std::span<const Pair> pairs() const { return pairs_; }
  /// Of one that declines: the line, and the reason if it gave one.
  Caller where() const { return where_; }
  std::string_view reason() const { return reason_; }

 private:
  Value* first_ = nullptr;
  std::optional<std::vector<Value*>> all_;
  std::vector<Pair> pairs_;
  bool in_place_ = false;
  Caller where_;
  std::string_view reason_;
};

/// A named rewrite. The setters chain on what RuleSet::Add returns.
struct Rule {
  /// For `--skip`, the statistics and diagnostics.
  std::string name;
  /// Where it applies.
  Pattern pattern;
  /// Called for each way in which the pattern matches, until it does not decline.
  std::function<Replacement(Match&)> rewrite;
  /// The line that registered it.
  Caller where;
  /// What the setters below declared.
  bool handles_encodings = false;
  bool changes_types = false;
  bool undo_if_ill_typed = false;
  Deviation deviation = Deviation::kNone;

  /// Without this, the rule must keep every bit of the root's results. With it, the rewriter
  /// applies the rule only where they are noisy already, or where the deviation cannot matter.
  Rule& Inexact(Deviation by = Deviation::kAny) {
    deviation = by;
    return *this;
  }
  /// Without this, the rule declines where it would touch a tensor that has an encoding.
  Rule& HandlesEncodings() {
    handles_encodings = true;
    return *this;
  }
  /// Without this, a replacement whose type contradicts the old value's is a failure.
  Rule& ChangesTypes() {
    changes_types = true;
    return *this;
  }
  /// Where types or shapes show the result to be invalid, it is undone with a warning, and the pass
  /// goes on. For a well-tested rule: a right one does this to a node that could never have run.
  Rule& UndoIfIllTyped() {
    undo_if_ill_typed = true;
    return *this;
  }
};

/// Rules, tried in the order they were added.
///
///     rules.Add("double-neg", Op(kNeg, Op(kNeg, x)), [](Match& m) { return m[x]; });
class RuleSet {
 public:
  /// The pattern's root is an Op, or an AnyOf of them. Several entries may share a name.
  Rule& Add(std::string name, Pattern pattern, std::function<Replacement(Match&)> rewrite,
            Caller at = Caller::current());
  /// In the order they were added.
  const std::deque<Rule>& rules() const { return rules_; }

 private:
  std::deque<Rule> rules_;
};

}  // namespace tenon
