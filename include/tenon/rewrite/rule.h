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
};
}  // namespace detail

/// A whole match of a rule's pattern, and a builder that inserts before its root.
class Match : public Builder {
 public:
  /// The node that the outermost Op matched.
  Node& root() const { return anchor(); }
  /// The value bound to a variable; none if it is in a Maybe or AnyOf that did not use it.
  Operand operator[](Var variable) const;
  /// The node that produces it.
  Node& node(Var variable, Caller at = Caller::current()) const;
  /// The constant tensor that it is.
  const Tensor& tensor(Var variable, Caller at = Caller::current()) const;

  /// What symbolic inference knows at this point.
  const ShapeFacts& facts() const { return *facts_; }
  /// The pass that applies the rule: its options, messages and counters.
  PassContext& pass() const { return *pass_; }

 private:
  friend struct detail::Access;
  Match(Node& root, std::span<const detail::Binding> bindings, const ShapeFacts& facts,
        PassContext& pass)
      : Builder(Before(root)), bindings_(bindings), facts_(&facts), pass_(&pass) {}

  std::span<const detail::Binding> bindings_;
  const ShapeFacts* facts_;
  PassContext* pass_;
};

/// What a rule returns: a value for each of the root's outputs, or null to decline.
class Replacement {
 public:
  /// Declines. Whatever the rule built or edited is undone.
  Replacement() = default;
  Replacement(std::nullptr_t) {}
  /// For the root's first output; its others must be unused, or the rule declines.
  Replacement(Operand value) : first_(value.get()) {}
  Replacement(Value& value) : first_(&value) {}
  Replacement(Value* value) : first_(value) {}
  /// One for each output, null for an unused one.
  Replacement(std::vector<Value*> values) : all_(std::move(values)) {}
  /// The rule made its edits itself, and may have erased the root. With no edits it declines.
  static Replacement InPlace() {
    Replacement replacement;
    replacement.in_place_ = true;
    return replacement;
  }

  /// For whoever called the rule: which of those it returned.
  bool declines() const { return first_ == nullptr && !all_ && !in_place_; }
  bool in_place() const { return in_place_; }
  std::span<Value* const> values() const {
    return all_ ? std::span<Value* const>(*all_) : std::span<Value* const>(&first_, 1);
  }

 private:
  Value* first_ = nullptr;
  std::optional<std::vector<Value*>> all_;
  bool in_place_ = false;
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
