#include "tenon/ir/block.h"

#include "lib/core/ir/editor.h"

namespace tenon {

using detail::Editor;

NodeWalk::NodeWalk(const Block& root, bool nested, const OpName* only, Caller at)
    : root_(&root), current_(root.first()), nested_(nested), is_plain_(only == nullptr) {
  root.boundary().RequireLive(at);
  detail::ModuleState& state = Editor::State(root.module());
  state.cancellation.Step();
  if (only != nullptr) {
    only_ = *only;
    if (!root.module().MayHave(*only)) current_ = nullptr;
    if (current_ != nullptr && !current_->Is(*only)) AdvanceSlowly();
  }
  state.live_walks.push_back(this);
}

NodeWalk::~NodeWalk() {
  if (!is_frozen_) std::erase(Editor::State(root_->module()).live_walks, this);
}

std::vector<Node*> NodeWalk::ToVector() {
  std::vector<Node*> nodes;
  for (Node& node : *this) nodes.push_back(&node);
  return nodes;
}

[[gnu::always_inline]] inline Node* NodeWalk::After(const Node& node) const {
  const Node* owner = &node;
  std::span<Block* const> unvisited = nested_ ? Editor::Blocks(node) : std::span<Block* const>();
  while (true) {
    for (const Block* block : unvisited) {
      if (block->first() != nullptr) return block->first();
    }
    if (Node* next = owner->next()) return next;
    const Block& finished = owner->block();
    if (&finished == root_) return nullptr;
    owner = finished.owner();
    const std::span<Block* const> siblings = Editor::Blocks(*owner);
    unvisited = {std::ranges::find(siblings, &finished) + 1, siblings.end()};
  }
}

void NodeWalk::AdvanceSlowly() {
  if (!is_frozen_) {
    do {
      current_ = After(*current_);
    } while (current_ != nullptr && only_ && !current_->Is(*only_));
    return;
  }
  while (!rest_.empty() && rest_.back()->is_erased()) rest_.pop_back();
  current_ = rest_.empty() ? nullptr : rest_.back();
  if (current_ != nullptr) rest_.pop_back();
}

void NodeWalk::Freeze() {
  for (Node* node = current_; node != nullptr && (node = After(*node)) != nullptr;) {
    if (!only_ || node->Is(*only_)) rest_.push_back(node);
  }
  std::ranges::reverse(rest_);
  is_frozen_ = true;
  is_plain_ = false;
}

Graph& Block::graph() const {
  const Block* block = this;
  while (block->owner_) block = &block->owner_->block();
  return static_cast<Graph&>(const_cast<Block&>(*block));
}

bool Block::Contains(const Block& other) const {
  const Block* block = &other;
  while (block != this && block->owner_) block = &block->owner_->block();
  return block == this;
}

}  // namespace tenon
