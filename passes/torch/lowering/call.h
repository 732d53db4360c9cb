#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "passes/torch/containers/python.h"
#include "passes/torch/lowering/expr.h"
#include "tenon/shape/inference.h"

namespace tenon::torch {

// (ONNX value) -> the Python number or list that it stands for. Type promotion needs to tell a
// number from a tensor of rank 0. Its readers look through it, so none remains.
inline constexpr OpName kWrap("torch::Wrap");

// The ONNX value that stands for a tensor, a number or a list. Numbers are tensors of rank 0, lists
// of numbers have rank 1, and lists of tensors are sequences.
Expr ToOnnx(Builder& builder, Value& value);
// The reverse, for a value that has the kind of `python_type`.
Value& FromOnnx(const Expr& value, Type python_type);
// What stands for a Python number of this kind.
ElementType ElementTypeOfNumber(Type number);
// PyTorch's torch.promote_types.
ElementType PromoteTypes(ElementType a, ElementType b);
// PyTorch's number for an element type.
int64_t DtypeNumber(ElementType type);

// A TorchScript node, as its lowering sees it. Each accessor refuses an operand that is missing, of
// another kind, or not constant where it has to be.
class Call {
 public:
  Call(Node& node, Builder& builder, const ShapeFacts& facts)
      : node_(node), builder_(builder), facts_(facts) {}

  Node& node() const { return node_; }
  Builder& builder() const { return builder_; }
  // Without the domain.
  std::string_view name() const { return node_.name().name(); }
  size_t size() const { return node_.num_inputs(); }

  // There, and not None.
  bool Has(size_t i) const { return i < size() && !IsNone(node_.input(i)); }
  bool Is(size_t i, TypeKind kind) const {
    return i < size() && node_.input(i).type().kind() == kind;
  }
  bool IsTensor(size_t i) const { return Is(i, TypeKind::kTensor); }
  bool IsList(size_t i) const { return Is(i, TypeKind::kList); }

  // Tracing writes the number in `x * 0.5` as a constant of rank 0. A real tensor would have come
  // through `to` or from a weight.
  bool IsTracedNumber(size_t i) const;

  // ATen reads half floats as float32, and rounds once, at the end. From here on the accessors give
  // float32 in place of those types, and so numbers keep their precision.
  void ComputeInFloat32() { in_float32_ = true; }
  // That last rounding, for a result of the lowering.
  Expr Narrowed(const Expr& result) const;

  // A tensor or a number.
  Expr operator[](size_t i) const;
  // Absent for None.
  Expr Optional(size_t i) const { return Has(i) ? (*this)[i] : Expr(); }
  // A number or a tensor as an element type; a constant for None.
  Expr As(size_t i, ElementType type, std::optional<double> fallback = {}) const;
  // One of `operands`. If their common type is a half float, ATen rounds it to that even where it
  // computes in float32.
  Expr Rounded(size_t i, std::initializer_list<size_t> operands) const;
  Expr Constant(const Tensor& tensor) const { return {builder_, *builder_.Constant(tensor)}; }

  int64_t Int(size_t i, std::optional<int64_t> fallback = {}) const;
  double Float(size_t i, std::optional<double> fallback = {}) const;
  bool Bool(size_t i, bool fallback = false) const { return Int(i, fallback) != 0; }
  std::string_view String(size_t i, std::string_view fallback = "") const;
  ElementType Dtype(size_t i, ElementType fallback);
  // A list, or one number as a list of one. Empty for None.
  Shape Ints(size_t i) const;
  // The same, with one number repeated `count` times; `fallback` for None and for no numbers.
  Shape Ints(size_t i, int64_t count, const Shape& fallback = {}) const;

  bool HasKnownLength(size_t i) const { return Raw(i).ProducedBy(kListConstruct) != nullptr; }
  // Of a list of known length; absent for None.
  Exprs Items(size_t i) const;
  // A list of any length, as ToOnnx gives it.
  Expr WholeList(size_t i) const;
  // What is known of the items of a list of tensors.
  Type ItemType(size_t i) const;
  // The result for a list of known length.
  Expr List(const Exprs& items) const;

  // The element type that PyTorch computes these operands in. None is passed over.
  ElementType Promoted(std::initializer_list<size_t> operands) const;
  // The same for an operator whose result has that type: then the trace knows it best.
  ElementType ResultType(std::initializer_list<size_t> operands) const;
  // The type itself if it is a float, and otherwise the default one.
  ElementType Floating(ElementType type) const;
  // The operand, cast to that.
  Expr Real(size_t i) const { return As(i, Floating((*this)[i].element())); }

  Type output_type() const { return node_.output(0).type(); }
  bool IsUsed(size_t output) const {
    return output < node_.num_outputs() && node_.output(output).has_uses();
  }
  // The length of the result, if that is a list that is unpacked.
  std::optional<int64_t> UnpackedLength() const;
  // Whether the result only ends in sums with other tensors, as in a convolution. Such a sum does
  // not see that a tiny term is off by its own size, so a runtime's fast activation will do there.
  // With `or_outputs` it may also leave the model.
  bool FeedsOnlySums(bool or_outputs = false) const;
  // Whether no element of an integer tensor is below `bound`, for any input.
  bool IsAtLeast(const Expr& value, int64_t bound) const;
  // Whether shape inference follows the elements of an integer tensor.
  bool IsSize(const Expr& value) const { return facts_.contents(*value.value()).has_value(); }

 private:
  Value& Raw(size_t i) const;
  // The operand in its own type.
  Expr Own(size_t i) const;
  ElementType OwnPromoted(std::span<const size_t> operands) const;
  ElementType Computed(ElementType type) const { return in_float32_ ? Opmath(type) : type; }

  Node& node_;
  Builder& builder_;
  const ShapeFacts& facts_;
  bool in_float32_ = false;
  // What a `dtype` operand asked for.
  std::optional<ElementType> dtype_;
};

}  // namespace tenon::torch
