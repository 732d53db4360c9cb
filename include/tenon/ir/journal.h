#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "tenon/ir/module.h"

namespace tenon {

/// The primitive edits. A later release may add kinds, so give a `switch` a default.
enum class EditKind : uint8_t {
  kCreate,
  kErase,
  kMove,
  kSetInput,
  kInsertInput,
  kEraseInput,
  kInsertOutput,
  kEraseOutput,
  kSetBlocks,
  kSetOperator,
  kSetAttributes,
  kSetType,
  kSetValueName,
  kSetValueDetails,  ///< A declared type or an annotation.
  kSetAnnotations,
  kSetLocation,
  kSetInterface,  ///< A graph's ports, opsets or parameters.
  kSetFunctions,  ///< A function was added or erased.
  kSetMetadata,
};

/// The rule on whose behalf edits are made.
struct RuleTag {
  /// As given to RuleScope.
  std::string_view name;
  /// The line that registered it.
  Caller where;
};

/// One primitive edit.
class Edit {
 public:
  /// What was done.
  EditKind kind() const { return kind_; }
  /// The node edited, or the owner of the value edited. A block or graph appears as its boundary.
  Node& node() const {
    return edits_a_value() ? as_value().owner() : *static_cast<Node*>(subject_);
  }
  /// The value that was edited, inserted or erased, or the operand that was let go; else null.
  Value* value() const {
    if (edits_a_value()) return &as_value();
    const bool names_a_value = kind_ >= EditKind::kSetInput && kind_ <= EditKind::kEraseOutput;
    return names_a_value ? static_cast<Value*>(const_cast<void*>(before_)) : nullptr;
  }
  /// The position of the input or output.
  size_t index() const { return index_; }
  /// The line that asked for it.
  Caller where() const { return where_; }
  /// Null outside a RuleScope.
  const RuleTag* rule() const { return rule_ != 0 ? FindRule() : nullptr; }

 private:
  friend struct detail::Editor;
  static bool EditsAValue(EditKind kind) {
    return kind >= EditKind::kSetType && kind <= EditKind::kSetValueDetails;
  }
  bool edits_a_value() const { return EditsAValue(kind_); }
  Value& as_value() const { return *static_cast<Value*>(subject_); }
  const RuleTag* FindRule() const;

  EditKind kind_ = EditKind::kCreate;
  uint16_t rule_ = 0;
  uint32_t index_ = 0;
  void* subject_ = nullptr;
  const void* before_ = nullptr;
  Caller where_;
};

namespace detail {
// All edits that a module's journal holds.
struct EditRange {
  Edit* begin = nullptr;
  Edit* end = nullptr;
};
}  // namespace detail

/// A point that the module can return to. Edits are journaled while any savepoint lives; the pass
/// manager holds one around each pass. They nest, and end in the reverse order of their making.
///
///     Savepoint trial(module);
///     Rewrite(graph);
///     if (Cost(graph) > before) trial.Rollback();
class Savepoint {
 public:
  /// Marks the module's present state. It copies nothing.
  explicit Savepoint(Module& module);
  Savepoint(const Savepoint&) = delete;
  Savepoint& operator=(const Savepoint&) = delete;
  /// Keeps the edits.
  ~Savepoint();

  /// The module that it belongs to.
  Module& module() const { return *module_; }
  /// The edits since this point, oldest first. Valid until the next edit.
  std::span<const Edit> edits() const {
    return {all_->begin + std::min(start_, all_->end - all_->begin), all_->end};
  }
  /// Whether there are any.
  bool changed() const { return !edits().empty(); }
  /// Undoes all but the first `keep` of those edits. Nodes made by them become tombstones.
  void Rollback(size_t keep = 0);

 private:
  Module* module_;
  const detail::EditRange* all_;
  ptrdiff_t start_;
};

/// While it lives, edits are blamed on the rule `name`. The rewriter opens one for each rule.
class RuleScope {
 public:
  /// Scopes nest; the innermost one takes the blame.
  RuleScope(Module& module, std::string_view name, Caller where = Caller::current());
  RuleScope(const RuleScope&) = delete;
  RuleScope& operator=(const RuleScope&) = delete;
  ~RuleScope();

 private:
  Module* module_;
  uint16_t outer_;
  int exceptions_;
};

}  // namespace tenon
