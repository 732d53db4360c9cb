#include "lib/core/rewrite/rewrite_checks.h"

#include <algorithm>

#include "lib/core/analysis/node_checks.h"
#include "lib/core/ir/editor.h"
#include "lib/core/support/access.h"
#include "tenon/verify/verifier.h"

namespace tenon {

using detail::Editor;

namespace {

bool IsEncoded(const Value* value) {
  return value != nullptr && value->type().encoding() != nullptr;
}

// Inference gives up sizes that contradict a declared output, but not an element type.
bool GivesOutputAnotherKind(const Edit& edit) {
  const Node& node = edit.node();
  if (edit.kind() != EditKind::kSetInput || !node.is_boundary() || node.is_erased() ||
      node.block().owner() != nullptr || edit.index() >= node.num_inputs()) {
    return false;
  }
  const Value* result = node.input_slot(edit.index());
  const Type declared = node.graph().output_ports()[edit.index()].type;
  return result != nullptr && !result->is_erased() &&
         !Agree(declared.WithoutShape(), result->type());
}

// Node::has_uses, from `index` outwards. A wide node's outputs lose their uses one after another,
// and a search from the first would pass all those each time.
[[gnu::noinline]] bool HasUsesAround(const Node& node, size_t index) {
  const size_t count = node.num_outputs();
  for (size_t step = 0; step < count; ++step) {
    if (index + step < count && Editor::Output(node, index + step).has_uses()) return true;
    if (step < index && Editor::Output(node, index - step - 1).has_uses()) return true;
  }
  return false;
}

void EraseIfUnused(Node& node, size_t freed_output, Caller at) {
  if (node.is_erased() || node.is_boundary()) return;
  const size_t count = node.num_outputs();
  const bool is_used =
      count == 1 ? node.has_uses() : HasUsesAround(node, std::min(freed_output, count));
  if (!is_used && node.effects() < Effects::kObservable) Editor::Erase(node, at);
}

[[gnu::always_inline]] inline void EraseProducerIfUnused(const Value* value, Caller at) {
  // One that was taken from its node keeps no producer alive.
  if (value == nullptr || (value->has_uses() && !value->is_erased())) return;
  EraseIfUnused(Editor::Owner(*value), value->index(), at);
}

}  // namespace

void ForEachOperandConcerned(const Edit& edit, absl::FunctionRef<void(const Value&)> visit) {
  const Node& node = edit.node();
  const auto visit_slot = [&](size_t slot) {
    const Value* operand = slot < node.num_inputs() ? Editor::Input(node, slot) : nullptr;
    if (operand != nullptr) visit(*operand);
  };
  const bool is_about_one = edit.kind() == EditKind::kSetInput;
  const size_t count = std::min(node.num_inputs(), is_about_one ? kMostNamedOperands : ~size_t{0});
  for (size_t slot = 0; slot < count; ++slot) visit_slot(slot);
  if (is_about_one && edit.index() >= count) visit_slot(edit.index());
}

void EraseLeftovers(const Savepoint& rewrite, Caller at) {
  // Erasing appends to the edits that this loop reads.
  const detail::EditRange& all = Editor::State(rewrite.module()).edits.range();
  for (ptrdiff_t i = rewrite.edits().data() - all.begin; i < all.end - all.begin; ++i) {
    const Edit& edit = all.begin[i];
    if (edit.kind() == EditKind::kCreate) {
      if (!edit.node().has_uses()) EraseIfUnused(edit.node(), 0, at);
    } else if (edit.kind() == EditKind::kErase) {
      Editor::AllInputs(edit.node(), [at](size_t, const Value* operand) {
        EraseProducerIfUnused(operand, at);
        return true;
      });
    } else if (edit.kind() == EditKind::kSetInput || edit.kind() == EditKind::kEraseInput) {
      EraseProducerIfUnused(edit.value(), at);
    }
  }
}

bool TouchesEncoding(const Node& node) {
  if (!detail::Access::state(node.module().context()).has_encodings) return false;
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    if (IsEncoded(Editor::Input(node, i))) return true;
  }
  for (size_t i = 0; i < node.num_outputs(); ++i) {
    if (IsEncoded(&Editor::Output(node, i))) return true;
  }
  return false;
}

bool TouchesEncoding(const Savepoint& rewrite) {
  if (!detail::Access::state(rewrite.module().context()).has_encodings) return false;
  return std::ranges::any_of(rewrite.edits(), [](const Edit& edit) {
    const Node& node = edit.node();
    // A user that is only redirected keeps its other operands, whatever they are.
    if (edit.kind() == EditKind::kSetInput) {
      return IsEncoded(edit.value()) ||
             (edit.index() < node.num_inputs() && IsEncoded(Editor::Input(node, edit.index())));
    }
    return !node.is_boundary() && TouchesEncoding(node);
  });
}

bool LeavesTarget(const Savepoint& rewrite, const RewriteTarget& target) {
  return target.is_legal && std::ranges::any_of(rewrite.edits(), [&](const Edit& edit) {
           const Node& node = edit.node();
           const bool is_new =
               edit.kind() == EditKind::kCreate || edit.kind() == EditKind::kSetOperator;
           return is_new && !node.is_erased() && node.def().role != Role::kConstant &&
                  !target.is_legal(node);
         });
}

std::optional<Violation> ExposedContradiction(const Savepoint& rewrite) {
  for (const Edit& edit : rewrite.edits()) {
    if (edit.kind() != EditKind::kSetInput && edit.kind() != EditKind::kMove) continue;
    const Node& user = edit.node();
    if (user.is_boundary() && GivesOutputAnotherKind(edit)) {
      if (Checker checker; !CheckNode(user, checker)) return checker.violations().front();
    }
    if (user.is_erased() || user.is_boundary() || user.num_inputs() > kMostNamedOperands) continue;
    // A node that cannot run may be tolerated in a branch, and not outside.
    const bool is_hoisted = edit.kind() == EditKind::kMove && user.block().owner() == nullptr;
    const bool is_redirected =
        edit.kind() == EditKind::kSetInput && edit.value() != nullptr && edit.value()->is_erased();
    const Value* operand = is_redirected ? user.optional_input(edit.index()) : nullptr;
    if (!is_hoisted && (operand == nullptr || operand->constant() == nullptr)) continue;
    if (Checker checker; CheckStructure(user, checker) && !CheckNode(user, checker) &&
                         !checker.violations().empty()) {
      return checker.violations().front();
    }
  }
  return std::nullopt;
}

bool IsOfTypes(const Violation& fault) {
  constexpr std::string_view kInvariants[] = {"shape", "operand-type", "inferred-type",
                                              "declared-type", "replacement-type"};
  return std::ranges::find(kInvariants, fault.invariant) != std::end(kInvariants);
}

bool WouldReadAsInvalid(Graph& graph) {
  Savepoint trial(graph.module());
  for (Value& input : graph.arguments()) {
    const Type declared = graph.input_ports()[input.index()].type;
    if (!declared.is_unknown()) input.SetType(declared);
  }
  InferTypes(graph);
  const bool is_invalid = std::ranges::any_of(
      VerifyChanges(trial), [](const Violation& fault) { return !fault.node->is_boundary(); });
  trial.Rollback();
  return is_invalid;
}

}  // namespace tenon
