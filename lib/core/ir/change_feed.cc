#include "lib/core/ir/change_feed.h"

#include "lib/core/ir/editor.h"

namespace tenon::detail {
namespace {

// Returns whether the mark is new.
bool SetFeedMark(std::vector<bool>& marks, size_t id) {
  if (id >= marks.size()) marks.resize(2 * id + 1);
  if (marks[id]) return false;
  marks[id] = true;
  return true;
}

}  // namespace

ChangeFeed::ChangeFeed(const Module& module) : module_(&module) {
  Editor::State(module).feeds.push_back(this);
}

ChangeFeed::~ChangeFeed() {
  if (module_ != nullptr) std::erase(Editor::State(*module_).feeds, this);
}

void ChangeFeed::NoteNode(const Node& node) {
  if (SetFeedMark(has_node_, node.id())) nodes_.push_back(&node);
}

void ChangeFeed::NoteValue(const Value& value) {
  if (SetFeedMark(has_value_, value.id())) values_.push_back(&value);
  NoteNode(Editor::Owner(value));
}

void ChangeFeed::Note(EditKind kind, const void* subject, const void* before, size_t index) {
  if (Editor::EditsAValue(kind)) {
    const Value& value = *static_cast<const Value*>(subject);
    // No hook reads the name of an operand.
    return kind == EditKind::kSetValueName ? NoteNode(Editor::Owner(value)) : NoteValue(value);
  }
  const Node& node = *static_cast<const Node*>(subject);
  if (kind == EditKind::kSetInput && swaps_.size() < module_->node_id_limit()) {
    return swaps_.push_back(
        {&node, static_cast<uint32_t>(index), static_cast<const Value*>(before)});
  }
  NoteNode(node);
  if (kind == EditKind::kEraseOutput) return NoteValue(*static_cast<const Value*>(before));
  if (kind != EditKind::kErase && kind != EditKind::kSetAttributes &&
      kind != EditKind::kSetOperator) {
    return;
  }
  // Its users may read other constants now, or none.
  for (size_t i = 0; i < node.num_outputs(); ++i) {
    const Value& output = Editor::Output(node, i);
    if (kind != EditKind::kErase || output.has_uses()) NoteValue(output);
  }
}

bool ChangeFeed::LooksAlike(const Swap& swap) const {
  const auto is_plain = [&](const Value* value) {
    return value != nullptr && (value->id() >= has_value_.size() || !has_value_[value->id()]) &&
           Editor::Owner(*value).def().role != Role::kConstant && value->annotations().empty();
  };
  const Value* after = swap.node->is_erased() ? nullptr : swap.node->optional_input(swap.input);
  return is_plain(swap.before) && is_plain(after) && swap.before->type() == after->type();
}

void ChangeFeed::Take(std::vector<Change>& changes) {
  changes.clear();
  for (const Node* node : nodes_) {
    changes.push_back({.node = node});
    has_node_[node->id()] = false;
  }
  for (const Swap& swap : swaps_) changes.push_back({swap.node, swap.input, LooksAlike(swap)});
  for (const Value* value : values_) {
    for (const Use& use : value->uses()) {
      changes.push_back({.node = &use.user(), .input = static_cast<uint32_t>(use.index())});
    }
    has_value_[value->id()] = false;
  }
  nodes_.clear();
  swaps_.clear();
  values_.clear();
}

void Editor::TellFeeds(const ModuleState& state, EditKind kind, const void* subject,
                       const void* before, size_t index) {
  for (ChangeFeed* feed : state.feeds) feed->Note(kind, subject, before, index);
}

}  // namespace tenon::detail
