#include "lib/core/rewrite/edited_nodes.h"

#include "lib/core/analysis/affected_nodes.h"
#include "lib/core/analysis/node_checks.h"
#include "lib/core/analysis/shape_facts.h"
#include "lib/core/ir/editor.h"
#include "lib/core/rewrite/rewrite_checks.h"
#include "lib/core/support/access.h"

namespace tenon {

using detail::Editor;

std::vector<Violation> EditedNodes::Check(const Savepoint& rewrite) {
  Checker checker;
  const detail::EditRange& all = Editor::State(rewrite.module()).edits.range();
  const size_t first = rewrite.edits().data() - all.begin;
  const size_t count = rewrite.edits().size();
  for (size_t i = 0; i < count && checker.violations().empty(); ++i) {
    // Inferring appends to the edits, which may move them.
    const Edit edit = all.begin[first + i];
    if (edit.kind() == EditKind::kErase && !Editor::LeftUses(edit)) continue;
    Node& node = edit.node();
    if (edit.kind() == EditKind::kErase) {
      for (size_t j = 0; j < node.num_outputs(); ++j) {
        for (const Use& use : Editor::Output(node, j).uses()) CheckStructure(use.user(), checker);
      }
    } else if (node.is_erased() || !ChangesComputation(edit)) {
      continue;
    } else if (IsRedirection(edit)) {
      const Value* operand = node.optional_input(edit.index());
      if (operand != nullptr && !node.CanSee(*operand)) CheckStructure(node, checker);
    } else if (!CheckStructure(node, checker)) {
      break;
    } else if (edit.kind() == EditKind::kCreate && IsKnownToBeSettled(node)) {
      inferrer_.InferSettled(node);
    } else if (CheckOperator(node, checker) && !node.is_boundary()) {
      // Types that the rule gave are its own to get right; those that it left stale are not.
      bool is_settled = false;
      if (edit.kind() == EditKind::kCreate && node.num_blocks() == 0 &&
          !CheckTypes(node, checker, &is_settled))
        break;
      if (is_settled) {
        inferrer_.InferSettled(node);
        continue;
      }
      inferrer_.Infer(node);
      if (!infers_shapes_ || inferrer_.IsContradictory(node)) CheckTypes(node, checker);
    }
  }
  are_new_ones_inferred_ = true;
  return checker.Take();
}

bool EditedNodes::NeedsInference(const Edit& edit) const {
  const Node& node = edit.node();
  const detail::ShapeState& facts = detail::Access::state(facts_);
  const bool has_facts = !facts.contents.empty() || !facts.equal_sizes.empty();
  const Node* inferred = node.is_boundary() ? node.block().owner() : &node;
  if (has_facts || inferred == nullptr) return true;
  const bool has_blocks = inferred->num_blocks() != 0;
  if (edit.kind() == EditKind::kCreate) return has_blocks || !are_new_ones_inferred_;
  if (!IsRedirection(edit) || inferrer_.IsContradictory(*inferred) ||
      (has_blocks && !OnlyJoins(*inferred))) {
    return true;
  }
  const Value* operand = node.optional_input(edit.index());
  return operand == nullptr || !LookAlike(*edit.value(), *operand);
}

}  // namespace tenon
