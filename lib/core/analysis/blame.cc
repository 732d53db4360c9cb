// From a violation to the edit that caused it, and to words.

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <ranges>

#include "lib/core/analysis/node_checks.h"
#include "lib/core/ir/editor.h"
#include "lib/core/support/strings.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon {

using detail::Editor;

namespace {

bool IsOnlyALabel(EditKind kind) {
  return kind == EditKind::kSetValueName || kind == EditKind::kSetLocation ||
         kind == EditKind::kSetAnnotations || kind == EditKind::kSetMetadata;
}

class Parties {
 public:
  explicit Parties(const Violation& violation) : node_(*violation.node), values_(violation.values) {
    names_values_ = !values_.empty();
    if (names_values_) return;
    for (size_t i = 0; i < node_.num_inputs(); ++i) values_.push_back(Editor::Input(node_, i));
    for (size_t i = 0; i < node_.num_outputs(); ++i) values_.push_back(&Editor::Output(node_, i));
    for (const Block* block : Editor::Blocks(node_)) {
      for (size_t i = 0; i < block->num_results(); ++i) {
        values_.push_back(Editor::Input(block->boundary(), i));
      }
    }
    std::erase(values_, nullptr);
  }

  // Whether the edit changed something that the failed check reads.
  bool AreChangedBy(const Edit& edit) const {
    const Node& edited = edit.node();
    switch (edit.kind()) {
      case EditKind::kSetType:
      case EditKind::kSetValueDetails:
        return Has(edit.value()) || (!names_values_ && IsOwnBoundary(edited));
      case EditKind::kEraseOutput:
        if (Has(edit.value())) return true;
        break;
      case EditKind::kSetInput:
        // Of a node's many operands, only those that the violation names.
        if (names_values_ && edit.index() < edited.num_inputs() &&
            !Has(Editor::Input(edited, edit.index()))) {
          return false;
        }
        break;
      case EditKind::kMove:
      case EditKind::kSetOperator:
        if (Encloses(edited)) return true;
        [[fallthrough]];
      case EditKind::kErase:
      case EditKind::kSetAttributes:
        if (Defines(edited)) return true;
        break;
      case EditKind::kSetInterface:
      case EditKind::kSetFunctions:
        if (!node_.is_boundary() && edited.graph().name() == node_.name()) return true;
        break;
      default:
        break;
    }
    return !IsOnlyALabel(edit.kind()) &&
           (AreTouchedBy(edit) || (node_.def().hooks_read_blocks && EncloseEdit(edit)));
  }

  // Whether the edit was made in a block of the node.
  bool EncloseEdit(const Edit& edit) const {
    return std::ranges::any_of(Editor::Blocks(node_), [&edit](const Block* block) {
      return block->Contains(edit.node().block()) ||
             (edit.kind() == EditKind::kMove && block->Contains(Editor::MovedFrom(edit).block()));
    });
  }

  bool AreTouchedBy(const Edit& edit) const {
    return &edit.node() == &node_ || IsOwnBoundary(edit.node());
  }

 private:
  bool Has(const Value* value) const { return std::ranges::find(values_, value) != values_.end(); }
  bool Defines(const Node& node) const {
    return std::ranges::any_of(values_,
                               [&](const Value* v) { return &Editor::Owner(*v) == &node; });
  }
  bool IsOwnBoundary(const Node& node) const {
    return node.is_boundary() && node.block().owner() == &node_;
  }
  bool Encloses(const Node& node) const {
    return std::ranges::any_of(Editor::Blocks(node), [this](const Block* block) {
      return block->Contains(node_.block());
    });
  }

  const Node& node_;
  std::vector<const Value*> values_;
  bool names_values_ = false;
};

// A block has no location of its own.
std::string Locate(const Node& node) {
  const Node* owner = node.block().owner();
  std::string text = ToString((node.is_boundary() && owner != nullptr ? *owner : node).location());
  if (text.starts_with('\'')) text.insert(0, "node ");
  if (!node.graph().is_main()) {
    absl::StrAppend(&text, text.empty() ? "" : " ", "in the function ",
                    ToString(node.graph().name()));
  }
  return text;
}

std::string Origin(const Value& value) {
  const Node& owner = Editor::Owner(value);
  if (owner.is_boundary()) {
    return absl::StrCat(ToString(value), " is argument ", value.index(), " of ", Subject(owner));
  }
  const std::string where = ToString(owner.location());
  std::string text =
      absl::StrCat(ToString(value), owner.is_erased() ? " was" : " is", " made by ", Subject(owner),
                   where.empty()             ? ""
                   : where.starts_with('\'') ? " "
                                             : " at ",
                   where);
  if (const Value* source = owner.is_erased() ? nullptr : owner.optional_input(0)) {
    absl::StrAppend(&text, ", from ", ToString(*source));
    if (!source->type().is_unknown()) absl::StrAppend(&text, ": ", ToString(source->type()));
  }
  return text;
}

}  // namespace

const Edit* Blame(const Violation& violation, std::span<const Edit> edits) {
  if (violation.node == nullptr) return nullptr;
  const Parties parties(violation);
  // No edit of a node's operands or attributes is to blame for which operator it is.
  const bool is_of_operator =
      violation.invariant == "unknown-operator" || violation.invariant == "opset";
  const Edit* touching = nullptr;
  const Edit* inside = nullptr;
  for (const Edit& edit : std::views::reverse(edits)) {
    const bool names_operator =
        edit.kind() == EditKind::kCreate || edit.kind() == EditKind::kSetOperator;
    if (is_of_operator ? names_operator && &edit.node() == violation.node
                       : parties.AreChangedBy(edit)) {
      return &edit;
    }
    if (touching == nullptr && parties.AreTouchedBy(edit)) touching = &edit;
    if (inside == nullptr && parties.EncloseEdit(edit)) inside = &edit;
  }
  return touching != nullptr ? touching : inside;
}

Diagnostic Describe(const Violation& violation, std::string title) {
  Diagnostic diagnostic{.title = std::move(title),
                        .code = violation.invariant,
                        .message = Printable(violation.message)};
  if (violation.node != nullptr) {
    diagnostic.location = Locate(*violation.node);
    if (!violation.node->is_erased()) diagnostic.snippet = Print(*violation.node);
  }
  for (const Value* value : violation.values) {
    if (&Editor::Owner(*value) != violation.node) diagnostic.notes.push_back(Origin(*value));
  }
  diagnostic.notes.insert(diagnostic.notes.end(), violation.notes.begin(), violation.notes.end());
  return diagnostic;
}

}  // namespace tenon
