#pragma once

#include <cstddef>
#include <iterator>
#include <optional>
#include <string_view>
#include <vector>

#include "tenon/ir/node.h"

namespace tenon {

/// Visits, in order, the nodes that were there when the walk began and are not erased by their
/// turn. The loop body may insert, erase and move anything; new nodes are not visited.
class NodeWalk {
 public:
  /// Advances the walk itself, so a walk is good for one loop.
  class Iterator {
   public:
    Node& operator*() const { return *walk_->current_; }
    Iterator& operator++() {
      walk_->Advance();
      return *this;
    }
    bool operator==(std::default_sentinel_t) const { return walk_->current_ == nullptr; }

   private:
    friend class NodeWalk;
    explicit Iterator(NodeWalk& walk) : walk_(&walk) {}

    NodeWalk* walk_;
  };

  NodeWalk(const NodeWalk&) = delete;
  NodeWalk& operator=(const NodeWalk&) = delete;
  ~NodeWalk();

  /// For a range-based loop.
  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }
  /// The nodes that are still to come.
  std::vector<Node*> ToVector();

 private:
  friend class Block;
  friend struct detail::Editor;
  NodeWalk(const Block& root, bool nested, const OpName* only, Caller at);

  void Advance() {
    if (is_plain_ && !current_->has_blocks_ && !current_->next_->is_boundary_) [[likely]] {
      current_ = current_->next();
    } else {
      AdvanceSlowly();
    }
  }
  void AdvanceSlowly();
  Node* After(const Node& node) const;
  // A walk follows the live links until the first structural edit, which makes it copy the rest.
  void Freeze();

  const Block* root_;
  Node* current_ = nullptr;
  bool nested_;
  bool is_plain_;
  bool is_frozen_ = false;
  std::optional<OpName> only_;
  std::vector<Node*> rest_;
};

/// A list of nodes, with arguments and results. Its nodes may read any value of an enclosing block
/// that is defined before the node that owns it, unless that node's operator is `isolated`.
class Block {
 public:
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() = default;

  /// Null for a Graph.
  Node* owner() const { return owner_.get(); }
  /// The outermost block around it.
  Graph& graph() const;
  Module& module() const { return *module_; }
  /// What it is for, such as "then_branch".
  std::string_view label() const { return label_ ? label_->view() : ""; }
  /// Whether it, or a node around it, was erased.
  bool is_erased() const { return boundary_.is_erased_; }
  /// Whether `other` is this block or nested in it.
  bool Contains(const Block& other) const;

  /// The block's own nodes.
  NodeWalk nodes(Caller at = Caller::current()) const { return {*this, false, nullptr, at}; }
  /// Nodes at every depth, each before those nested in it.
  NodeWalk Walk(Caller at = Caller::current()) const { return {*this, true, nullptr, at}; }
  NodeWalk Walk(const OpName& only, Caller at = Caller::current()) const {
    return {*this, true, &only, at};
  }
  /// Null if the block is empty.
  Node* first() const { return boundary_.next(); }
  Node* last() const { return boundary_.previous(); }
  /// The user of the results, and the position of the block's end.
  Node& boundary() const { return boundary_; }

  /// The values that it is given, and those that it returns.
  size_t num_arguments() const { return boundary_.num_outputs(); }
  Value& argument(Caller at = Caller::current()) const { return argument({0, at}); }
  Value& argument(Index index) const {
    return boundary_.output({index.Below(num_arguments(), "argument"), index.where()});
  }
  auto arguments(Caller at = Caller::current()) const { return boundary_.outputs(at); }
  size_t num_results() const { return boundary_.num_inputs(); }
  Value& result(Caller at = Caller::current()) const { return result({0, at}); }
  Value& result(Index index) const {
    return boundary_.input({index.Below(num_results(), "result"), index.where()});
  }
  auto results(Caller at = Caller::current()) const { return boundary_.inputs(at); }
  Attributes annotations() const { return boundary_.annotations(); }

  /// Journaled edits. On a Graph, inserting and erasing also inserts an unnamed port or erases the
  /// port.
  Value& InsertArgument(Index index, Type type) { return boundary_.InsertOutput(index, type); }
  Value& AppendArgument(Type type, Caller at = Caller::current()) {
    return boundary_.AppendOutput(type, at);
  }
  void EraseArgument(Index index) { boundary_.EraseOutput(index); }
  void SetResult(Index index, Value& value) { boundary_.SetInput(index, value); }
  void InsertResult(Index index, Value& value) { boundary_.InsertInput(index, value); }
  void AppendResult(Value& value, Caller at = Caller::current()) {
    boundary_.AppendInput(value, at);
  }
  void EraseResult(Index index) { boundary_.EraseInput(index); }
  void Annotate(std::string_view key, Attribute value, Caller at = Caller::current()) {
    boundary_.Annotate(key, std::move(value), at);
  }

 protected:
  Block() = default;

 private:
  friend struct detail::Editor;

  Module* module_ = nullptr;
  detail::Link<Node> owner_;
  detail::Link<const detail::Text> label_;
  mutable Node boundary_;
  // The boundary's inline inputs.
  [[maybe_unused]] Use first_results_[2];
};

inline Module& Node::module() const { return block_->module(); }
inline Module& Value::module() const { return owner().module(); }
[[gnu::always_inline]] inline bool Node::CanSee(const Value& value) const {
  const Node& definition = value.owner();
  const Node* reader = this;
  while (reader != nullptr && &reader->block() != &definition.block()) {
    reader = reader->block().owner();
    if (reader != nullptr && reader->def().isolated) return false;
  }
  return reader != nullptr && !value.is_erased() &&
         (definition.is_boundary_ || definition.order_ < reader->order_);
}

}  // namespace tenon
