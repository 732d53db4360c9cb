#include "lib/core/analysis/affected_nodes.h"

#include <absl/container/flat_hash_set.h>

namespace tenon {
namespace {

using detail::Editor;

// Checking a node with more inputs than this costs more than looking at the edit first.
constexpr size_t kFewInputs = 16;
constexpr size_t kFewUses = 16;

class AffectedNodes {
 public:
  AffectedNodes(const Savepoint& savepoint, bool has_invariants)
      : state_(Editor::State(savepoint.module())), has_invariants_(has_invariants) {
    state_.node_marks.resize(state_.num_nodes);
    state_.value_marks.resize(state_.num_values);
    const std::span<const Edit> edits = savepoint.edits();
    for (size_t i = 0; i < edits.size(); ++i) {
      Editor::PrefetchAfter(edits, i);
      Add(edits[i]);
    }
    if (!on_wide_nodes_.empty()) AddWideNodes(savepoint);
    if (a_function_changed_) AddAllCalls(savepoint.module());
    for (const Node* node : nodes_) state_.node_marks[node->id()] = false;
    for (const uint32_t id : values_) state_.value_marks[id] = false;
  }

  std::vector<const Node*> Take() { return std::move(nodes_); }

 private:
  void Add(const Edit& edit) {
    if (state_.has_had_block_readers) {
      AddReadersOf(edit.node().block());
      if (edit.kind() == EditKind::kMove) AddReadersOf(Editor::MovedFrom(edit).block());
    }
    if (edit.kind() == EditKind::kErase && !Editor::LeftUses(edit)) return;
    const Node& node = edit.node();
    if (edit.kind() == EditKind::kSetInput && node.num_inputs() > kFewInputs &&
        !node.is_boundary() && !has_invariants_) {
      return on_wide_nodes_.push_back(&edit);
    }
    AddNode(node);
    switch (edit.kind()) {
      case EditKind::kCreate:
        first_new_id_ = std::min(first_new_id_, node.id());
        break;
      case EditKind::kMove:
      case EditKind::kSetOperator:
        // It may have left a function, or be cut off from what its blocks read.
        for (const Block* block : Editor::Blocks(node)) {
          ForEachNode(*block, [this](const Node& inner) { AddNode(inner); });
        }
        [[fallthrough]];
      case EditKind::kErase:
      case EditKind::kSetAttributes:  // a constant's users read its attribute
        for (size_t i = 0; i < node.num_outputs(); ++i) AddUsers(Editor::Output(node, i));
        break;
      case EditKind::kSetValueDetails:
        if (!has_invariants_ && Editor::KeepsAnnotations(edit)) {
          AddReadersOfDeclaration(*edit.value());
          break;
        }
        [[fallthrough]];
      case EditKind::kEraseOutput:
      case EditKind::kSetType:
        // Each use of a new node came by an edit of its own.
        if (node.id() < first_new_id_) AddUsers(*edit.value());
        break;
      case EditKind::kSetInterface:
      case EditKind::kSetFunctions:
        a_function_changed_ |= !node.graph().is_main();
        break;
      default:
        break;
    }
  }

  // One that only got a like operand for another, and can see it, is as valid as it was.
  void AddWideNodes(const Savepoint& savepoint) {
    absl::flat_hash_set<const Value*> altered;
    for (const Edit& edit : savepoint.edits()) {
      if (edit.kind() == EditKind::kSetType || edit.kind() == EditKind::kSetValueDetails) {
        altered.insert(edit.value());
      }
    }
    for (const Edit* edit : on_wide_nodes_) {
      const Node& node = edit->node();
      if (node.is_erased()) continue;
      const Value* before = edit->value();
      const Value* after = node.optional_input(edit->index());
      if (before == nullptr || after == nullptr || altered.contains(before) ||
          !LookAlike(*before, *after) || !node.CanSee(*after)) {
        AddNode(node);
      }
    }
  }

  void AddNode(const Node& node) {
    if (node.is_erased() || state_.node_marks[node.id()]) return;
    state_.node_marks[node.id()] = true;
    nodes_.push_back(&node);
    if (node.is_boundary() && node.block().owner() != nullptr) AddNode(*node.block().owner());
    if (state_.has_had_block_readers) AddReadersOf(node.block());
  }

  // The nearest node around the block whose hooks read it. That one adds the next.
  void AddReadersOf(const Block& block) {
    for (const Node* owner = block.owner(); owner != nullptr; owner = owner->block().owner()) {
      if (!owner->is_erased() && owner->def().hooks_read_blocks) return AddNode(*owner);
    }
  }

  void AddUsers(const Value& value) {
    if (!value.has_uses() || state_.value_marks[value.id()]) return;
    state_.value_marks[value.id()] = true;
    values_.push_back(value.id());
    value.AnyUse([this](const Use& use) {
      AddNode(use.user());
      return false;
    });
  }

  void AddReadersOfDeclaration(const Value& value) {
    // A block's owner may read those of its arguments and results.
    if (value.block().owner() != nullptr) AddNode(value.block().boundary());
    if (!state_.has_had_declaration_readers || state_.value_marks[value.id()]) return;
    size_t uses = 0;
    const bool has_many = value.AnyUse([&](const Use& use) {
      const Node& user = use.user();
      if (user.is_boundary() || detail::MayReadDeclaredTypes(user.def())) AddNode(user);
      return ++uses > kFewUses;
    });
    // That marks it, so that many edits of one value take linear time.
    if (has_many) AddUsers(value);
  }

  void AddAllCalls(const Module& module) {
    for (const Graph* graph : module.graphs()) {
      ForEachNode(*graph, [this](const Node& node) {
        if (!node.op().is_known && state_.function_index.contains(node.name())) AddNode(node);
      });
    }
  }

  detail::ModuleState& state_;
  bool has_invariants_;
  uint32_t first_new_id_ = state_.num_nodes;
  std::vector<const Edit*> on_wide_nodes_;
  std::vector<const Node*> nodes_;
  std::vector<uint32_t> values_;
  bool a_function_changed_ = false;
};

}  // namespace

bool LookAlike(const Value& a, const Value& b) {
  const auto is_plain = [](const Value& value) {
    return Editor::Owner(value).def().role != Role::kConstant && value.annotations().empty();
  };
  return a.type() == b.type() && is_plain(a) && is_plain(b);
}

std::vector<const Node*> FindAffectedNodes(const Savepoint& savepoint, bool has_invariants) {
  const detail::ModuleState& state = Editor::State(savepoint.module());
  if (state.has_only_erased && !state.has_had_block_readers) return {};
  return AffectedNodes(savepoint, has_invariants).Take();
}

}  // namespace tenon
