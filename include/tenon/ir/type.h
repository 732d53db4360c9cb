#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/ir/dim.h"
#include "tenon/ir/element_type.h"
#include "tenon/support/error.h"

namespace tenon {

class Attribute;
class Context;

/// What a Type describes.
enum class TypeKind : uint8_t {
  kUnknown,  ///< Untyped: the top of the lattice.
  kTensor,
  kSparseTensor,
  kBool,
  kInt,
  kFloat,
  kNumber,  ///< A bool, an int or a float.
  kString,
  kNone,
  kTuple,
  kList,  ///< Also ONNX's sequence.
  kDict,  ///< Also ONNX's map.
  kOptional,
  kOpaque,  ///< A dialect's own type: a name and a parameter.
  kAbsent,  ///< Marks an optional output that the node does not produce.
};

class Type;
namespace detail {
struct TypeStorage {
  TypeKind kind = TypeKind::kUnknown;
  ElementType element_type = ElementType::kUnknown;
  bool has_rank = false;
  bool has_negative_dim = false;  // at any depth; these two let the verifier skip sound types
  bool has_tuple = false;
  bool has_unknown_dim = false;  // of its own
  std::span<const Dim> dims;
  const Type* parts = nullptr;
  size_t num_parts = 0;
  std::string_view name;
  const Attribute* parameter = nullptr;
  Context* context = nullptr;
  // Null until it is asked for.
  const TypeStorage* without_shape = nullptr;
};
inline constexpr TypeStorage kUnknownType;
}  // namespace detail

/// A handle to a type that a Context interned. Make them with the Context's `...Type` functions.
class Type {
 public:
  /// Untyped.
  Type() = default;

  /// Says which accessors apply.
  TypeKind kind() const { return storage().kind; }
  /// Whether it is untyped.
  bool is_unknown() const { return storage_ == nullptr; }
  /// Whether it is a dense tensor.
  bool is_tensor() const { return kind() == TypeKind::kTensor; }
  /// The context that made it, for making related types. Throws IrError if it is untyped.
  Context& context(Caller at = Caller::current()) const;

  /// kUnknown for anything but a dense or sparse tensor.
  ElementType element_type() const { return storage().element_type; }
  /// False for anything but a tensor of known rank.
  bool has_rank() const { return storage().has_rank; }
  /// Throws IrError without a rank: no rank is not rank 0.
  std::span<const Dim> dims(Caller at = Caller::current()) const {
    if (!has_rank()) [[unlikely]] {
      ThrowNoRank(at);
    }
    return storage_->dims;
  }
  /// How many there are; it throws likewise.
  int64_t rank(Caller at = Caller::current()) const { return std::ssize(dims(at)); }
  /// One of them. The axis counts from the front, and is never negative.
  Dim dim(Index axis) const {
    const std::span<const Dim> all = dims(axis.where());
    return all[axis.Below(all.size(), "dimension")];
  }
  /// The sizes, if there is a rank and each is a number.
  std::optional<std::vector<int64_t>> static_shape() const;
  /// The product of the sizes; unknown without a rank.
  Dim num_elements() const;
  /// A tensor's layout or quantization; null if none is stated.
  const Attribute* encoding() const { return is_tensor() ? storage_->parameter : nullptr; }

  /// A tuple's fields, a list's or optional's element, a dict's key and value.
  std::span<const Type> parts() const { return {storage().parts, storage().num_parts}; }
  /// One of them.
  Type part(Index index) const { return parts()[index.Below(storage().num_parts, "part")]; }
  /// Whether it is a tuple or has one inside.
  bool has_tuple() const { return storage().has_tuple; }
  /// An opaque type's name and parameter (null if it has none).
  std::string_view name() const { return storage().name; }
  const Attribute* parameter() const { return is_tensor() ? nullptr : storage().parameter; }

  /// Copies of a tensor type with one thing changed. They throw IrError on any other type.
  Type WithDims(std::span<const Dim> dims, Caller at = Caller::current()) const;
  Type WithElementType(ElementType type, Caller at = Caller::current()) const;
  Type WithEncoding(const Attribute& encoding, Caller at = Caller::current()) const;
  /// Forgets the rank of every tensor in it, at any depth.
  Type WithoutShape() const;

  /// The same type. Two tensors of type f32[?] can still differ in shape: see SameShape.
  friend bool operator==(Type a, Type b) = default;

 private:
  friend struct detail::Access;
  explicit Type(const detail::TypeStorage* storage) : storage_(storage) {}
  const detail::TypeStorage& storage() const {
    return storage_ != nullptr ? *storage_ : detail::kUnknownType;
  }
  [[noreturn]] void ThrowNoRank(Caller at) const;

  const detail::TypeStorage* storage_ = nullptr;
};

/// Whether every value of `a` is a value of `b`. T and None are subtypes of optional(T).
bool IsSubtypeOf(Type a, Type b);
/// The narrowest type that covers both; untyped if they have nothing in common.
Type Join(Type a, Type b);
/// What is known of a value that has both types; nothing if no value has. A number is preferred to
/// an expression, and of two expressions that of `a`.
std::optional<Type> Meet(Type a, Type b);
namespace detail {
bool DifferentTypesAgree(Type a, Type b);
}
/// Whether some value has both types. Different symbols never conflict.
inline bool Agree(Type a, Type b) { return a == b || detail::DifferentTypesAgree(a, b); }
/// Whether both are tensors whose shapes are provably equal.
bool SameShape(Type a, Type b);

/// The spelling in `.tir`: "f32[batch,3]", "f32[*]", "(int, list<any[*]>)", "?".
std::string ToString(Type type);

}  // namespace tenon
