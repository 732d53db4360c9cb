#pragma once

// A typical node is one piece of the module's arena, and refers to others by 4-byte links:
//
//   +------------------+----------------------------------+---------------+-----------+
//   | Value: type, id, | Node: operator, id, order key,   | Use 0: value, | Use 1 ... |
//   | first use        | neighbours, block, attributes    | next, back    |           |
//   |             24 B |                             32 B |          12 B |      12 B |
//   +------------------+----------------------------------+---------------+-----------+
//
// The rest is in a NodeExtra, made on demand: a location, annotations, blocks, and the lists of a
// node with more than three inputs or one output. Nodes and values never move. `const` is shallow:
// it forbids edits through this object, and says nothing of its neighbours.
//
// Accessors are inlined by force: in a large file, GCC runs out of its allowance before it reaches
// them.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "tenon/ir/arena_link.h"
#include "tenon/ir/attribute.h"
#include "tenon/ir/op_def.h"
#include "tenon/ir/range.h"
#include "tenon/ir/value.h"

namespace tenon {

class Graph;

/// Where a node came from: its name in the file, a source line, or both. The text is borrowed.
struct Location {
  std::string_view name;
  std::string_view file;
  int line = 0;
  int column = 0;
};

/// "model.py:31", "'Concat_1'", "'Concat_1' at model.py:31", or empty.
std::string ToString(const Location& location);

namespace detail {

// An operator as one module uses it. The index is for tables by operator.
struct OperatorSlot {
  const Operator* op;
  uint32_t index;
};

struct ListedUse : Use {
  ListedUse() { value_.set_tag(kListed); }
  Link<Node> user_link;
};

struct BlockArray {
  uint64_t size;
  std::span<Block* const> items() const { return {&Beside<Block*>(this, sizeof(*this)), size}; }
};

struct NodeExtra {
  Link<AttributeArray> attributes;
  Link<AttributeArray> annotations;
  Link<const BlockArray> blocks;
  Link<const Location> location;
  ArenaList<ListedUse> inputs;
  ArenaList<Link<Value>> outputs;
};

}  // namespace detail

/// One operation. Make one with a Builder. An erased node stays as a tombstone: its id, operator
/// and location can be read, and all else throws IrError.
class Node {
 public:
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node() = default;

  /// Below Module::node_id_limit(), and never reused: an index for side tables.
  uint32_t id() const { return id_; }
  /// Its operator, and that operator's name and definition.
  const Operator& op() const { return *slot_->op; }
  const OpName& name() const { return op().name; }
  const OpDef& def() const { return op().def; }
  [[gnu::always_inline]] bool Is(const OpName& name) const {
    // Only a file could make up a name that has the hash of another.
    return op().name.hash() == name.hash() && (op().is_known || op().name == name) && !is_boundary_;
  }
  /// Whether it is a tombstone.
  bool is_erased() const { return is_erased_; }
  /// Each block has one boundary node, which no walk visits. Its inputs are the block's results,
  /// and it comes after all other nodes.
  bool is_boundary() const { return is_boundary_; }
  /// Empty if it has none.
  Location location() const;
  /// The module's function that it calls, or null.
  Graph* callee() const { return op().is_known ? nullptr : FindCallee(); }
  /// Its own effects, with those of its blocks and its callee.
  Effects effects() const {
    const OpDef& own = def();
    const bool is_plain =
        op().is_known && !has_blocks_ && own.written_inputs == 0 && !own.effects_of;
    return is_plain ? own.effects : GatherEffects();
  }

  // Position.

  /// What it is in.
  Block& block() const { return *block_; }
  Graph& graph() const;
  Module& module() const;
  /// Null at the block's end.
  [[gnu::always_inline]] Node* next() const {
    PrefetchNodesAt(kPrefetchBytes);
    return next_->is_boundary_ ? nullptr : &*next_;
  }
  [[gnu::always_inline]] Node* previous() const {
    PrefetchNodesAt(-kPrefetchBytes);
    return previous_->is_boundary_ ? nullptr : &*previous_;
  }
  /// In O(1). Throws IrError unless both are in one block.
  bool IsBefore(const Node& other, Caller at = Caller::current()) const {
    if (is_erased_ || other.is_erased_ || &block() != &other.block()) [[unlikely]] {
      ThrowUnordered(other, at);
    }
    return order_ < other.order_;
  }
  /// Whether this node may read `value`: it is defined earlier, here or in an enclosing block,
  /// and no isolated block lies between.
  bool CanSee(const Value& value) const;

  // Inputs, outputs, blocks.

  /// Absent ones count.
  [[gnu::always_inline]] size_t num_inputs() const {
    return has_input_list_ ? extra().inputs.size : num_inline_inputs_;
  }
  /// Throws IrError if it is absent.
  [[gnu::always_inline]] Value& input(Caller at = Caller::current()) const {
    return input({0, at});
  }
  [[gnu::always_inline]] Value& input(Index index) const {
    Value* value = input_slot(index);
    if (value == nullptr) [[unlikely]] {
      ThrowAbsent(index);
    }
    return *value;
  }
  /// Null if it is absent.
  [[gnu::always_inline]] Value* input_slot(Index index) const {
    RequireLive(index.where());
    return use(index.Below(num_inputs(), "input")).value_.get();
  }
  /// Null if it is absent or past the end.
  [[gnu::always_inline]] Value* optional_input(size_t index, Caller at = Caller::current()) const {
    return index < num_inputs() ? input_slot({index, at}) : nullptr;
  }
  /// Pointers, null where absent.
  auto inputs(Caller at = Caller::current()) const {
    return IndexedRange<Node, Value*, &Node::input_slot, &Node::num_inputs>(*this, at);
  }

  /// An output that the node leaves out is there, and says that it is absent.
  [[gnu::always_inline]] size_t num_outputs() const {
    return has_output_list_ ? extra().outputs.size : has_inline_output_;
  }
  [[gnu::always_inline]] Value& output(Caller at = Caller::current()) const {
    return output({0, at});
  }
  [[gnu::always_inline]] Value& output(Index index) const {
    RequireLive(index.where());
    return value(index.Below(num_outputs(), "output"));
  }
  auto outputs(Caller at = Caller::current()) const {
    return IndexedRange<Node, Value&, &Node::output, &Node::num_outputs>(*this, at);
  }
  /// Whether any output is used.
  [[gnu::always_inline]] bool has_uses() const {
    return has_output_list_ ? AnyListedOutputHasUses() : has_inline_output_ && value(0).has_uses();
  }

  /// The blocks that this node owns.
  [[gnu::always_inline]] size_t num_blocks() const {
    return has_blocks_ ? extra().blocks->size : 0;
  }
  Block& child(Caller at = Caller::current()) const { return child({0, at}); }
  [[gnu::always_inline]] Block& child(Index index) const {
    RequireLive(index.where());
    const size_t i = index.Below(num_blocks(), "block");
    return *extra().blocks->items()[i];
  }
  auto children(Caller at = Caller::current()) const {
    return IndexedRange<Node, Block&, &Node::child, &Node::num_blocks>(*this, at);
  }

  // Attributes and annotations. Attributes decide what the node computes; annotations do not.

  /// In the order they were set.
  Attributes attributes(Caller at = Caller::current()) const {
    RequireLive(at);
    return detail::AttributeArray::View(attribute_link().get());
  }
  /// Null if it has none of that name.
  const Attribute* FindAttribute(std::string_view name, Caller at = Caller::current()) const {
    return attributes(at).Find(name);
  }
  /// Throws IrError if it has none of that name.
  const Attribute& attribute(std::string_view name, Caller at = Caller::current()) const;
  /// The fallback if it has none of that name; IrError if that is of another kind.
  int64_t IntOr(std::string_view name, int64_t fallback, Caller at = Caller::current()) const;
  double FloatOr(std::string_view name, double fallback, Caller at = Caller::current()) const;
  std::string_view StringOr(std::string_view name, std::string_view fallback,
                            Caller at = Caller::current()) const;
  /// Whether an attribute refers to the enclosing function's. Stock rewrites leave such a node be.
  bool has_attribute_reference() const { return has_attribute_reference_; }
  /// Data that rides along.
  Attributes annotations() const {
    return detail::AttributeArray::View(has_extra_ ? extra().annotations.get() : nullptr);
  }

  // Edits. Each is journaled, and none checks that the graph stays valid: the verifier does.

  /// Makes it a node of another operator, at the graph's opset. All else stays, the outputs' types
  /// too: InferTypes(node) renews them.
  void SetOperator(const OpName& name, Caller at = Caller::current());
  /// A null operand is an absent input. Inserting and erasing shift the later slots.
  void SetInput(Index index, Operand value);
  void InsertInput(Index index, Operand value);
  void AppendInput(Operand value, Caller at = Caller::current());
  void EraseInput(Index index);
  /// Replaces all inputs.
  void SetInputs(Operands values, Caller at = Caller::current());
  /// An erased output must be unused by the end of the pass.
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

  // Nodes lie mostly in the graph's order, but blocks and tombstones make the stride too uneven for
  // the processor. This halves the time of a walk over a large graph.
  static constexpr ptrdiff_t kPrefetchBytes = 3072;
  [[gnu::always_inline]] void PrefetchNodesAt(ptrdiff_t bytes) const {
    constexpr ptrdiff_t kLine = 64;
    __builtin_prefetch(&detail::Beside<char>(this, bytes - kLine));
    __builtin_prefetch(&detail::Beside<char>(this, bytes));
    __builtin_prefetch(&detail::Beside<char>(this, bytes + kLine));
  }

  void RequireLive(Caller at) const {
    if (is_erased_) [[unlikely]] {
      ThrowErased(at);
    }
  }
  [[noreturn]] void ThrowErased(Caller at) const;
  [[noreturn]] void ThrowAbsent(Index index) const;
  [[noreturn]] void ThrowUnordered(const Node& other, Caller at) const;
  Graph* FindCallee() const;
  Effects GatherEffects() const;
  bool AnyListedOutputHasUses() const;
  [[gnu::pure]] Use& ListedUseAt(size_t i) const;

  detail::NodeExtra& extra() const { return detail::Beside<detail::NodeExtra>(&*details_, 0); }
  const detail::Link<detail::AttributeArray>& attribute_link() const {
    return has_extra_ ? extra().attributes : details_;
  }
  [[gnu::always_inline]] Use& use(size_t i) const {
    if (has_input_list_) [[unlikely]] {
      return ListedUseAt(i);
    }
    return detail::Beside<Use>(this, sizeof(Node) + i * sizeof(Use));
  }
  [[gnu::always_inline]] Value& value(size_t i) const {
    return has_output_list_ ? *extra().outputs[i]
                            : detail::Beside<Value>(this, -ptrdiff_t{sizeof(Value)});
  }

  uint64_t is_erased_ : 1 = 0;
  uint64_t is_boundary_ : 1 = 0;
  uint64_t has_attribute_reference_ : 1 = 0;
  uint64_t has_blocks_ : 1 = 0;
  uint64_t has_extra_ : 1 = 0;
  uint64_t has_input_list_ : 1 = 0;
  uint64_t has_output_list_ : 1 = 0;
  uint64_t has_inline_output_ : 1 = 0;
  uint64_t num_inline_inputs_ : 2 = 0;
  uint64_t inline_capacity_ : 2 = 0;
  uint64_t order_ : 52 = 0;
  detail::Link<const detail::OperatorSlot> slot_;
  detail::Link<Block> block_;
  detail::Link<Node> previous_;
  detail::Link<Node> next_;
  uint32_t id_ = 0;
  // The attributes, or with `has_extra_` the NodeExtra that holds them.
  detail::Link<detail::AttributeArray> details_;
};

[[gnu::always_inline]] inline Node& Use::user() const {
  const uint32_t position = value_.tag();
  if (position == kListed) return *static_cast<const detail::ListedUse*>(this)->user_link;
  return detail::Beside<Node>(this, -static_cast<ptrdiff_t>(sizeof(Node) + position * sizeof(Use)));
}
inline size_t Use::index() const {
  if (value_.tag() != kListed) return value_.tag();
  return static_cast<const detail::ListedUse*>(this) - &user().extra().inputs[0];
}

inline UseRange::Iterator::Iterator(const Value& value, Use* use, Caller at)
    : value_(&value), at_(at) {
  MoveTo(use);
}
inline bool UseRange::Iterator::Reads(const Use& use) const {
  return use.value_.get() == value_ && !use.user().is_erased();
}
inline void UseRange::Iterator::MoveTo(Use* use) {
  // Within a run of one node's uses, the use behind them is known already.
  const bool starts_run = use_ == nullptr || use == nullptr || &use->user() != &use_->user();
  use_ = use;
  next_ = use != nullptr ? use->next_.get() : nullptr;
  if (!starts_run) return;
  next_user_ = next_;
  while (next_user_ != nullptr && &next_user_->user() == &use->user()) {
    next_user_ = next_user_->next_.get();
  }
}
inline UseRange::Iterator& UseRange::Iterator::operator++() {
  if (next_ != nullptr && !Reads(*next_)) [[unlikely]] {
    Recover();
  } else {
    MoveTo(next_);
  }
  return *this;
}

[[gnu::always_inline]] inline Node& Value::owner() const {
  using OwnerLink = detail::Link<Node>;
  return is_inline_ ? detail::Beside<Node>(this, sizeof(Value))
                    : *detail::Beside<OwnerLink>(this, -ptrdiff_t{sizeof(OwnerLink)});
}
[[gnu::always_inline]] inline Node* Value::producer() const {
  return owner().is_boundary_ ? nullptr : &owner();
}
inline Node* Value::ProducedBy(const OpName& op) const {
  return owner().Is(op) ? &owner() : nullptr;
}
inline Block& Value::block() const { return owner().block(); }
inline bool Value::is_erased() const { return is_removed_ || owner().is_erased_; }
[[gnu::always_inline]] inline const Attribute* Value::constant() const {
  return owner().def().role == Role::kConstant ? FindConstant() : nullptr;
}
inline const Tensor* Value::constant_tensor() const {
  const Attribute* value = constant();
  return value != nullptr && value->kind() == AttributeKind::kTensor ? &value->AsTensor() : nullptr;
}

}  // namespace tenon
