#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/shape/inference.h"
#include "tenon/torch/expr.h"
#include "tenon/torch/signature.h"

namespace tenon::torch {

class Lowering;

/// Names an argument as its signature does. "size|shape" is whichever of the two the overload has.
/// Without arguments of those names, "self" is the first one, and "other" is the `b` of an
/// operator on Python's numbers.
class Arg {
 public:
  /// By name.
  constexpr Arg(const char* names) : names_(names) {}
  constexpr Arg(std::string_view names) : names_(names) {}
  /// By position, for a lowering whose operators agree on nothing else.
  template <std::integral Position>
  constexpr Arg(Position position) : position_(static_cast<size_t>(position)) {}

 private:
  friend class Call;
  std::string_view names_;
  size_t position_ = 0;
};

/// A node of PyTorch's, as its lowering sees it. An argument that the node leaves out has the
/// signature's default, and one that only other overloads have is None. A name that none has throws
/// IrError. Each accessor refuses an argument of another kind, or one that is not constant where it
/// has to be.
class Call {
 public:
  /// The conversion makes one for each node. New nodes go where `builder` stands.
  Call(Node& node, const Signature& signature, Builder& builder, const ShapeFacts& facts);

  /// What it was made of.
  Node& node() const { return node_; }
  const Signature& signature() const { return signature_; }
  Builder& builder() const { return builder_; }
  const ShapeFacts& facts() const { return facts_; }
  /// The operator's, without the domain.
  std::string_view name() const { return node_.name().name(); }

  /// Whether this overload has the argument, be it None.
  bool Takes(Arg arg) const { return Position(arg).has_value(); }
  /// Whether it is not None.
  bool Has(Arg arg) const;
  /// Whether it has a type of that kind.
  bool Is(Arg arg, TypeKind kind) const;
  bool IsTensor(Arg arg) const { return Is(arg, TypeKind::kTensor); }
  bool IsList(Arg arg) const { return Is(arg, TypeKind::kList); }
  /// As it is in PyTorch's graph, and in the signature.
  Value& Raw(Arg arg) const;
  const Argument& Declared(Arg arg) const { return signature_.arguments.at(Position(arg).value()); }

  /// A tensor, or a number as a tensor of rank 0.
  Expr operator[](Arg arg) const;
  /// The same, but absent for None.
  Expr Optional(Arg arg) const { return Has(arg) ? (*this)[arg] : Expr(); }
  /// The same, cast to `type`.
  Expr As(Arg arg, ElementType type, std::optional<double> if_none = {}) const;
  /// The same, cast to a float if it is none.
  Expr Real(Arg arg) const { return As(arg, Floating((*this)[arg].element())); }

  /// Arguments that must be known before run time.
  int64_t Int(Arg arg, std::optional<int64_t> if_none = {}) const;
  double Float(Arg arg, std::optional<double> if_none = {}) const;
  bool Bool(Arg arg, bool if_none = false) const { return Int(arg, if_none) != 0; }
  std::string_view String(Arg arg, std::string_view if_none = "") const;
  ElementType Dtype(Arg arg, ElementType if_none);
  /// A list, or one number as a list of one. Empty for None.
  Shape Ints(Arg arg) const;
  /// The same, with one number repeated `count` times.
  Shape Ints(Arg arg, int64_t count, const Shape& if_empty = {}) const;

  /// Whether the length of a list is known before run time.
  bool HasKnownLength(Arg arg) const;
  /// The items of such a list. One that is None is absent.
  Exprs Items(Arg arg) const;
  /// A list of any length: a vector of numbers, or a sequence of tensors.
  Expr WholeList(Arg arg) const;
  /// What is known of the items of a list.
  Type ItemType(Arg arg) const;

  /// The element type that PyTorch computes these arguments in. None is passed over.
  ElementType Promoted(std::initializer_list<Arg> args) const;
  /// The same for an operator whose result has that type: then the trace knows it best.
  ElementType ResultType(std::initializer_list<Arg> args) const;
  /// The type itself if it is a float, and otherwise the default one.
  ElementType Floating(ElementType type) const;
  /// ATen reads half floats as float32, and rounds once, at the end. From here on the accessors
  /// give float32 in place of those types, and the results are rounded back.
  void ComputeInFloat32() { in_float32_ = true; }
  /// One of `args`. If their common type is a half float, ATen rounds it to that even then.
  Expr Rounded(Arg arg, std::initializer_list<Arg> args) const;
  /// Whether no element of an integer tensor is below `bound`, for any input.
  bool IsAtLeast(const Expr& value, int64_t bound) const;

  /// What PyTorch's graph says of the first result.
  Type output_type() const { return node_.output(0).type(); }
  /// Whether anything reads that result.
  bool IsUsed(size_t output) const {
    return output < node_.num_outputs() && node_.output(output).has_uses();
  }
  /// An ONNX constant.
  Expr Constant(const Tensor& tensor) const { return {builder_, *builder_.Constant(tensor)}; }
  /// The result, where that is a list of known length.
  Expr List(const Exprs& items) const;
  /// Lets the model use another domain than ONNX's own.
  void Import(std::string_view domain, int64_t version) const;
  /// Imports the operator's domain, and builds it. Unless Tenon knows the operator, say what its
  /// outputs are with Expr::Known.
  Exprs Custom(const OpName& op, int64_t version, const Exprs& inputs, Attributes attributes = {},
               size_t outputs = 1) const;

 private:
  friend class Lowering;

  std::optional<size_t> Position(Arg arg) const;
  void CheckSpelling(Arg arg) const;
  // Null for an argument that is not there.
  Value* Find(Arg arg) const;
  // "its argument 'dim'"
  std::string Described(Arg arg) const;
  // The argument in its own type.
  Expr Own(Arg arg) const;
  ElementType OwnPromoted(std::span<const Arg> args) const;
  ElementType Computed(ElementType type) const { return in_float32_ ? Opmath(type) : type; }
  // The rounding that ends a computation in float32.
  Expr Narrowed(const Expr& result) const;

  Node& node_;
  const Signature& signature_;
  Builder& builder_;
  const ShapeFacts& facts_;
  // The one that is running.
  const Lowering* lowering_ = nullptr;
  // The node's, and then the defaults.
  std::vector<Value*> operands_;
  bool in_float32_ = false;
  // What a `dtype` argument asked for.
  std::optional<ElementType> dtype_;
};

}  // namespace tenon::torch
