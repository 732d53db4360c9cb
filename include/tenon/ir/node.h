#pragma once

// A node, its operand slots and its outputs are allocated together in the module's arena, and
// refer to each other by 4-byte links:
//
//   +-----------------------------+--------------+--------------+-----------------+--------------+
//   | Node: operator, order key,  | Use 0: user, | Use 1 ...    | links to the    | Value: type, |
//   | neighbours, block, lists    | value, next, |              | outputs         | first use... |
//   |                        64 B | prev    16 B |         16 B |        4 B each |         32 B |
//   +-----------------------------+--------------+--------------+-----------------+--------------+
//
// A list that grows moves elsewhere in the arena; nodes and values never move. `const` is shallow:
// it forbids edits through this object, and says nothing of its neighbours.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tenon/ir/arena_link.h"
#include "tenon/ir/attribute.h"
#include "tenon/ir/op_def.h"
#include "tenon/ir/range.h"
#include "tenon/ir/value.h"

namespace tenon {

class Graph;
namespace detail {
struct AttributeArray;
struct BlockArray;
}  // namespace detail

/// Where a node came from: its name in the file, a source line, or both. The text is borrowed.
struct Location {
  std::string_view name;
  std::string_view file;
  int line = 0;
  int column = 0;
};

/// "model.py:31", "'Concat_1'", "'Concat_1' at model.py:31", or empty.
std::string ToString(const Location& location);

/// One operation. Make one with a Builder. An erased node stays as a tombstone: its id, operator
/// and location can be read, and all else throws IrError.
class Node {
 public:
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node() = default;

  /// Below Module::node_id_limit(), and never reused: an index for side tables.
  uint32_t id() const { return id_; }
  const Operator& op() const { return *op_; }
  const OpName& name() const { return op_->name; }
  const OpDef& def() const { return op_->def; }
  bool Is(const OpName& name) const { return op_->name == name && !is_boundary_; }
  bool is_erased() const { return is_erased_; }
  /// Each block has one boundary node, which no walk visits. Its inputs are the block's results,
  /// and it comes after all other nodes.
  bool is_boundary() const { return is_boundary_; }
  Location location() const;
  /// The module's function that it calls, or null.
  Graph* callee() const;
  /// Its own effects, with those of its blocks and its callee.
  Effects effects() const;

  // Position.

  Block& block() const { return *block_; }
  Graph& graph() const;
  Module& module() const;
  /// Null at the block's end.
  Node* next() const { return next_->is_boundary_ ? nullptr : &*next_; }
  Node* previous() const { return previous_->is_boundary_ ? nullptr : &*previous_; }
  /// In O(1). Throws IrError unless both are in one block.
  bool IsBefore(const Node& other, Caller at = Caller::current()) const;
  /// Whether this node may read `value`: it is defined earlier, here or in an enclosing block.
  bool CanSee(const Value& value) const;

  // Inputs, outputs, blocks.

  size_t num_inputs() const { return inputs_.size; }
  /// Throws IrError if it is absent.
  Value& input(Index index = 0) const {
    Value* value = input_slot(index);
    if (value == nullptr) [[unlikely]] {
      ThrowAbsent(index);
    }
    return *value;
  }
  /// Null if it is absent.
  Value* input_slot(Index index) const {
    RequireLive(index.where());
    return inputs_[index.Below(inputs_.size, "input")].value_.get();
  }
  /// Null if it is absent or past the end.
  Value* optional_input(size_t index) const {
    return index < inputs_.size ? input_slot(index) : nullptr;
  }
  /// Pointers, null where absent.
  auto inputs() const {
    return IndexedRange<Node, Value*, &Node::input_slot, &Node::num_inputs>(*this);
  }

  size_t num_outputs() const { return outputs_.size; }
  Value& output(Index index = 0) const {
    RequireLive(index.where());
    return *outputs_[index.Below(outputs_.size, "output")];
  }
  auto outputs() const {
    return IndexedRange<Node, Value&, &Node::output, &Node::num_outputs>(*this);
  }
  /// Whether any output is used.
  bool has_uses() const;

  size_t num_blocks() const { return blocks_ ? CountBlocks() : 0; }
  /// A block that this node owns.
  Block& child(Index index = 0) const;
  auto children() const {
    return IndexedRange<Node, Block&, &Node::child, &Node::num_blocks>(*this);
  }

  // Attributes and annotations. Attributes decide what the node computes; annotations do not.

  Attributes attributes(Caller at = Caller::current()) const;
  /// Null if it has none of that name.
  const Attribute* FindAttribute(std::string_view name, Caller at = Caller::current()) const {
    return attributes(at).Find(name);
  }
  /// Throws IrError if it has none of that name.
  const Attribute& attribute(std::string_view name, Caller at = Caller::current()) const;
  int64_t IntOr(std::string_view name, int64_t fallback, Caller at = Caller::current()) const;
  double FloatOr(std::string_view name, double fallback, Caller at = Caller::current()) const;
  std::string_view StringOr(std::string_view name, std::string_view fallback,
                            Caller at = Caller::current()) const;
  /// Whether an attribute refers to the enclosing function's. Stock rewrites leave such a node be.
  bool has_attribute_reference() const { return has_attribute_reference_; }
  Attributes annotations() const;

  // Edits. Each is journaled, and none checks that the graph stays valid: the verifier does.

  void SetInput(Index index, Operand value);
  void InsertInput(Index index, Operand value);
  void AppendInput(Operand value, Caller at = Caller::current());
  void EraseInput(Index index);
  /// Replaces all inputs.
  void SetInputs(Operands values, Caller at = Caller::current());
  Value& InsertOutput(Index index, Type type);
  Value& AppendOutput(Type type, Caller at = Caller::current());
  void EraseOutput(Index index);
  /// `label` says what the block is for, such as "then_branch".
  Block& AppendBlock(std::string_view label = "", Caller at = Caller::current());
  void EraseBlock(Index index);
  /// A null attribute removes it.
  void SetAttribute(std::string_view name, Attribute value, Caller at = Caller::current());
  void Annotate(std::string_view key, Attribute value, Caller at = Caller::current());
  void SetLocation(const Location& location, Caller at = Caller::current());

  /// `anchor` may be in another block of the module. Before a boundary is the end of its block.
  void MoveBefore(Node& anchor, Caller at = Caller::current());
  void MoveAfter(Node& anchor, Caller at = Caller::current());
  /// Erases it and all that is nested in it. Its outputs must be unused by the end of the pass.
  void Erase(Caller at = Caller::current());
  /// Redirects the uses of each output to its entry in `values`, then erases the node. An entry may
  /// be null for an unused output.
  void ReplaceWith(Operands values, Caller at = Caller::current());

 private:
  friend struct detail::Editor;
  friend class Block;
  friend class Use;
  friend class Value;
  friend class NodeWalk;
  Node() = default;

  void RequireLive(Caller at) const {
    if (is_erased_) [[unlikely]] {
      ThrowErased(at);
    }
  }
  [[noreturn]] void ThrowErased(Caller at) const;
  [[noreturn]] void ThrowAbsent(Index index) const;
  size_t CountBlocks() const;

  const Operator* op_ = nullptr;
  uint64_t order_ = 0;
  detail::Link<Block> block_;
  detail::Link<Node> previous_;
  detail::Link<Node> next_;
  uint32_t id_ : 29 = 0;
  uint32_t is_erased_ : 1 = 0;
  uint32_t is_boundary_ : 1 = 0;
  uint32_t has_attribute_reference_ : 1 = 0;
  detail::ArenaList<Use> inputs_;
  detail::ArenaList<detail::Link<Value>> outputs_;
  detail::Link<detail::AttributeArray> attributes_;
  detail::Link<detail::AttributeArray> annotations_;
  detail::Link<const detail::BlockArray> blocks_;
  detail::Link<const Location> location_;
};

inline size_t Use::index() const { return static_cast<size_t>(this - &user_->inputs_[0]); }
inline Node* Value::producer() const { return owner_->is_boundary_ ? nullptr : &*owner_; }
inline Node* Value::ProducedBy(const OpName& op) const {
  return owner_->Is(op) ? &*owner_ : nullptr;
}
inline Block& Value::block() const { return owner_->block(); }
inline bool Value::is_erased() const { return removed_ || owner_->is_erased_; }

}  // namespace tenon
