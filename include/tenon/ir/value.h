#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "tenon/ir/arena_link.h"
#include "tenon/ir/attribute.h"
#include "tenon/ir/op_name.h"
#include "tenon/ir/type.h"
#include "tenon/support/error.h"

namespace tenon {

class Block;
class Module;
class Node;
class Value;
namespace detail {

struct ListedUse;

// These live in the arena and never change, so that undoing an edit is restoring one link. The
// items of the first two follow them in memory.

struct Text {
  uint32_t size;
  std::string_view view() const { return {&Beside<const char>(this, sizeof(Text)), size}; }
};

struct alignas(NamedAttribute) AttributeArray {
  uint32_t size : 30 = 0;
  uint32_t has_reference : 1 = 0;
  uint32_t has_tensor : 1 = 0;
  // The arrays that need their destructors run form a list.
  Link<AttributeArray> older;

  std::span<NamedAttribute> items() { return {&Beside<NamedAttribute>(this, sizeof(*this)), size}; }
  static Attributes View(AttributeArray* array) {
    return array != nullptr ? Attributes(array->items()) : Attributes();
  }
};

struct ValueExtra {
  Type declared_type;
  Link<const Text> name;
  Link<AttributeArray> annotations;
};

}  // namespace detail

/// One operand slot, which is also the link of its value's use list.
class Use {
 public:
  /// The node that reads the value. For a block's result, that is the block's boundary.
  Node& user() const;
  /// Which of the user's inputs this is.
  size_t index() const;

 private:
  friend struct detail::Editor;
  friend struct detail::ListedUse;
  friend class Block;
  friend class Node;
  friend class Value;
  friend class UseRange;
  Use() = default;

  // The tag of `value_` is the slot's position behind its node, or this for a slot in a list.
  static constexpr uint32_t kListed = 3;

  detail::Link<Value, kListed> value_;
  detail::Link<Use> next_;
  // The link that leads here.
  detail::Link<detail::Link<Use>> back_;
};

/// A value's uses, in no stated order. The loop body may redirect the current use, or all those of
/// its user, or erase that. Where it edits other users so that the walk would lose its place, the
/// walk throws IrError: collect them first. A use that the body adds is not visited.
class UseRange {
 public:
  /// A forward iterator.
  class Iterator {
   public:
    using iterator_category = std::forward_iterator_tag;
    using value_type = Use;
    using difference_type = std::ptrdiff_t;
    Iterator() = default;
    Use& operator*() const { return *use_; }
    Use* operator->() const { return use_; }
    Iterator& operator++();
    Iterator operator++(int) {
      const Iterator before = *this;
      ++*this;
      return before;
    }
    bool operator==(const Iterator& other) const { return use_ == other.use_; }

   private:
    friend class UseRange;
    Iterator(const Value& value, Use* use, Caller at);
    bool Reads(const Use& use) const;
    void MoveTo(Use* use);
    void Recover();

    const Value* value_ = nullptr;
    Use* use_ = nullptr;
    Use* next_ = nullptr;
    // The first later use by another node.
    Use* next_user_ = nullptr;
    Caller at_;
  };

  /// For a range-based loop, and for the standard algorithms.
  Iterator begin() const { return {*value_, first_, at_}; }
  static Iterator end() { return {}; }

 private:
  friend class Value;
  UseRange(const Value& value, Use* first, Caller at) : value_(&value), first_(first), at_(at) {}

  const Value* value_;
  Use* first_;
  Caller at_;
};

/// A value or none. Converts from and to both `Value&` and `Value*`; using none as a value throws
/// IrError, which names the line where the none came from.
class Operand {
 public:
  /// None, unless a value is given.
  Operand(std::nullptr_t = nullptr, Caller at = Caller::current()) : at_(at) {}
  Operand(Value& value) : value_(&value) {}
  Operand(Value* value, Caller at = Caller::current()) : value_(value), at_(at) {}

  /// As a pointer it is null for none; `*`, `->` and the reference throw.
  Value* get() const { return value_; }
  /// The line that gave it, if it may be none.
  Caller where() const { return at_; }
  operator Value*() const { return value_; }
  operator Value&() const { return **this; }
  Value* operator->() const { return &**this; }
  Value& operator*() const {
    if (value_ == nullptr) [[unlikely]] {
      ThrowNone();
    }
    return *value_;
  }

 private:
  [[noreturn]] void ThrowNone() const;

  Value* value_ = nullptr;
  Caller at_;
};

/// A borrowed list of operands, for parameters: `{a, b, nullptr}`, a vector, or `node.inputs()`.
class Operands {
 public:
  /// From anything that has `size()` and gives values by index.
  Operands() = default;
  Operands(std::initializer_list<Operand> list) : source_(std::data(list)), size_(list.size()) {}
  // Without this, GCC leaves a call of std::source_location::current in the program.
  Operands(std::initializer_list<std::nullptr_t> nones)
      : size_(nones.size()), at_([](const void*, size_t) -> Value* { return nullptr; }) {}
  template <class List>
    requires requires(const List& list) { Operand(list[list.size()]); }
  Operands(const List& list)
      : source_(&list), size_(list.size()), at_([](const void* source, size_t i) {
          return Operand((*static_cast<const List*>(source))[i]).get();
        }) {}

  /// An operand is null where it is absent.
  size_t size() const { return size_; }
  Value* operator[](Index index) const {
    const size_t i = index.Below(size_, "operand");
    return at_ != nullptr ? at_(source_, i) : static_cast<const Operand*>(source_)[i].get();
  }

 private:
  const void* source_ = nullptr;
  size_t size_ = 0;
  // Null for an array of Operand.
  Value* (*at_)(const void*, size_t) = nullptr;
};

/// An SSA value: a node's output or a block's argument. It lives as long as its module.
class Value {
 public:
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;
  ~Value() = default;

  /// Below Module::value_id_limit(), and never reused: an index for side tables.
  uint32_t id() const { return id_; }
  /// Its position among its node's outputs or its block's arguments.
  size_t index() const { return index_; }
  /// Null for a block's argument.
  Node* producer() const;
  /// The producer if it is an `op`, otherwise null.
  Node* ProducedBy(const OpName& op) const;
  /// The block that defines it.
  Block& block() const;
  Module& module() const;
  /// Whether it, or its node, was erased.
  bool is_erased() const;
  /// An optional output that its node does not produce.
  bool is_absent() const { return type_.kind() == TypeKind::kAbsent; }

  /// What is known of it now.
  Type type() const { return type_; }
  /// What the file said of it, which is what export writes. Untyped if it said nothing.
  Type declared_type() const { return extra_ ? extra_->declared_type : Type(); }
  /// A label for people and for export; never an edge, and not always unique.
  std::string_view name() const { return extra_ && extra_->name ? extra_->name->view() : ""; }

  /// Null unless a constant operator produces it.
  const Attribute* constant() const;
  /// Null unless it is a constant tensor.
  const Tensor* constant_tensor() const;

  /// The operand slots that read it, block results included.
  UseRange uses(Caller at = Caller::current()) const { return {*this, first_use_.get(), at}; }
  /// Whether `test(use)` holds for one of them. Quicker than a loop, since `test` must not edit.
  template <class Test>
  bool AnyUse(const Test& test) const {
    for (const Use* use = first_use_.get(); use != nullptr; use = use->next_.get()) {
      if (test(*use)) return true;
    }
    return false;
  }
  bool has_uses() const { return static_cast<bool>(first_use_); }
  bool has_one_use() const { return first_use_ && !first_use_->next_; }

  /// Data that rides along, and does not decide what is computed.
  Attributes annotations() const {
    return detail::AttributeArray::View(extra_ ? extra_->annotations.get() : nullptr);
  }

  /// Journaled edits. SetType also drops a declared type that contradicts `type`.
  void SetType(Type type, Caller at = Caller::current());
  void SetDeclaredType(Type type, Caller at = Caller::current());
  void SetName(std::string_view name, Caller at = Caller::current());
  /// A null attribute removes the annotation.
  void Annotate(std::string_view key, Attribute value, Caller at = Caller::current());
  /// Redirects every use, block results included. `replacement` and its node take over the
  /// annotations whose keys ask for that.
  void ReplaceAllUsesWith(Value& replacement, Caller at = Caller::current());
  /// The same, but `keeper` goes on reading this value: for inserting a node after it.
  void ReplaceAllUsesExcept(Value& replacement, const Node& keeper, Caller at = Caller::current());

 private:
  friend struct detail::Editor;
  friend class Edit;
  friend class Node;
  Value() = default;
  Node& owner() const;
  const Attribute* FindConstant() const;

  Type type_;
  detail::Link<Use> first_use_;
  detail::Link<detail::ValueExtra> extra_;
  uint32_t id_ = 0;
  uint32_t index_ : 30 = 0;
  uint32_t is_removed_ : 1 = 0;
  // It lies just before its node. Any other value lies just after a link to its node.
  uint32_t is_inline_ : 1 = 0;
};

/// "%name", or "%" and its id if it has no name: how Print(node) and messages call a value.
std::string ToString(const Value& value);

}  // namespace tenon
