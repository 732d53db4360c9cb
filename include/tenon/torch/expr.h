#pragma once

// ONNX values as expressions, so that a lowering reads like its formula: `x * Sigmoid(x)`.

#include <limits>
#include <optional>
#include <vector>

#include "tenon/ir/context.h"
#include "tenon/onnx/ops.h"
#include "tenon/support/refusal.h"

namespace tenon::torch {

/// Refuses the node that is being lowered, unless the condition holds.
inline void Require(bool condition, const char* reason) {
  if (!condition) Refuse(reason);
}

/// The end of a slice that takes all the rest, and the float that is above all.
inline constexpr int64_t kToTheEnd = std::numeric_limits<int64_t>::max();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Whether it is float16 or bfloat16.
inline bool IsHalf(ElementType type) {
  return type == ElementType::kFloat16 || type == ElementType::kBFloat16;
}
/// The type that ATen computes in.
inline ElementType Opmath(ElementType type) { return IsHalf(type) ? ElementType::kFloat32 : type; }

class Expr;
/// Operands or results.
using Exprs = std::vector<Expr>;

/// A value, and the place where expressions on it are built. Small constants and empty results fold
/// at once. What ONNX would reject is refused, and so is any use of an absent operand.
class Expr {
 public:
  /// An absent operand.
  Expr() = default;
  /// `value` must be a value of ONNX.
  Expr(Builder& builder, Value& value) : builder_(&builder), value_(&value) {}

  /// Whether it is there; and then what it stands for.
  explicit operator bool() const { return value_ != nullptr; }
  Value* value() const { return value_; }
  Builder& builder() const { return *Present().builder_; }
  int64_t opset() const { return builder().graph().opset(""); }

  /// What is known of it.
  Type type() const { return Present().value_->type(); }
  ElementType element() const { return type().element_type(); }
  bool is_float() const { return IsFloat(element()); }
  bool is_bool() const { return element() == ElementType::kBool; }
  bool has_rank() const { return type().has_rank(); }
  bool is_scalar() const { return has_rank() && rank() == 0; }
  bool is_empty() const;
  /// Whether some input could leave it no elements, or none along one axis.
  bool may_be_empty() const;
  bool may_be_empty(int64_t axis) const { return !is_scalar() && dim(axis).lower_bound() <= 0; }
  /// Refuses if it is unknown.
  int64_t rank() const;
  /// Unknown without a rank.
  Dim dim(int64_t axis) const;
  /// Refuses unless the size is a number.
  int64_t static_size(int64_t axis) const;
  /// Counted from the front, among `rank() + added` axes. A scalar has the axis 0, as in PyTorch.
  int64_t Axis(int64_t axis, int64_t added = 0) const;
  /// The same, but it stays negative if the rank is unknown.
  int64_t AnyAxis(int64_t axis, int64_t added = 0) const;
  /// Its only element, if it is such a constant.
  std::optional<double> number() const;
  std::optional<int64_t> integer() const;

  /// `op(this, rest...)`
  Expr Op(const OpName& op, const Exprs& rest = {}, Attributes attributes = {}) const;
  Exprs MultiOp(const OpName& op, const Exprs& rest, Attributes attributes, size_t outputs) const;
  /// Adds what the caller knows to the inferred type.
  Expr Known(Type type) const;
  Expr KnownRank(int64_t rank) const;

  /// Constants: a scalar of this element type, a vector of int64, and any other.
  Expr Like(double value) const;
  Expr Ints(const Shape& values) const;
  Expr Constant(const Tensor& tensor) const;

  /// To another element type, and from a half float to float32.
  Expr Cast(ElementType to) const;
  Expr Widened() const { return Cast(Opmath(element())); }
  /// The whole shape; one size, as a vector of one; each size.
  Expr ShapeOf() const;
  Expr Size(int64_t axis) const;
  Exprs Sizes() const;
  /// A tensor of one element with rank 0, or with rank 1.
  Expr Scalar() const;
  Expr Single() const;
  /// A scalar as a vector of one, and any other tensor as it is.
  Expr AtLeastVector() const { return is_scalar() ? Single() : *this; }
  Expr Flat() const { return has_rank() && rank() == 1 ? *this : Reshape(Ints({-1})); }
  /// The product of the sizes along these axes, as a vector of one.
  Expr Count(const Shape& axes) const;
  /// Here 0 is a size, as in PyTorch.
  Expr Reshape(const Expr& shape) const;
  Expr Reshape(const Exprs& sizes) const;
  /// As ONNX's operators of these names.
  Expr Unsqueeze(const Shape& axes) const;
  Expr Squeeze(const Shape& axes) const;
  /// Appends axes of size 1.
  Expr Trailing(int64_t count) const;
  /// As in NumPy. Axes may be negative, but for those of a permutation.
  Expr Transpose(const Shape& permutation) const;
  Expr SwapAxes(int64_t a, int64_t b) const;
  Expr Expand(const Expr& shape) const;
  Expr Slice(int64_t axis, int64_t start, int64_t end, int64_t step = 1) const;
  Expr Slice(int64_t axis, const Expr& start, const Expr& end, const Expr& step) const;
  Expr Slice(int64_t axis, const Expr& start, const Expr& end) const {
    return Slice(axis, start, end, Expr());
  }
  Expr Gather(int64_t axis, const Expr& indices) const;
  Expr Select(int64_t axis, int64_t index) const;
  /// With no axes, over all.
  Expr Reduce(const OpName& op, const Shape& axes, bool keep) const;
  /// A tensor of that shape, full of this scalar.
  Expr Fill(const Expr& shape) const;
  /// 0, 1, ... up to this int64.
  Expr Iota() const;

 private:
  const Expr& Present() const {
    Require(value_ != nullptr, "an operand that it needs is None");
    return *this;
  }

  Builder* builder_ = nullptr;
  Value* value_ = nullptr;
};

/// Builds one of ONNX's operators. Attributes that are inputs at the graph's opset become those.
Exprs Emit(Builder& builder, const OpName& op, const Exprs& inputs, Attributes attributes,
           size_t outputs);

/// Arithmetic broadcasts. A number takes the element type of the other operand.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
/// ONNX's: integers round toward zero.
Expr operator/(const Expr& a, const Expr& b);
inline Expr operator+(const Expr& a, double b) { return a + a.Like(b); }
inline Expr operator-(const Expr& a, double b) { return a - a.Like(b); }
inline Expr operator*(const Expr& a, double b) { return a * a.Like(b); }
inline Expr operator/(const Expr& a, double b) { return a / a.Like(b); }
inline Expr operator-(double a, const Expr& b) { return b.Like(a) - b; }
inline Expr operator/(double a, const Expr& b) { return b.Like(a) / b; }
inline Expr Abs(const Expr& a) { return a.Op(onnx::kAbs); }
inline Expr IsNaN(const Expr& a) { return a.Op(onnx::kIsNaN); }
inline Expr Not(const Expr& a) { return a.Op(onnx::kNot); }
inline Expr operator&(const Expr& a, const Expr& b) { return a.Op(onnx::kAnd, {b}); }
inline Expr operator|(const Expr& a, const Expr& b) { return a.Op(onnx::kOr, {b}); }

/// Comparisons, which give bools.
Expr Equal(const Expr& a, const Expr& b);
Expr Less(const Expr& a, const Expr& b);
Expr LessOrEqual(const Expr& a, const Expr& b);
inline Expr IsNegative(const Expr& x) { return Less(x, x.Like(0)); }
inline Expr IsZero(const Expr& x) { return Equal(x, x.Like(0)); }
inline Expr IsInfinite(const Expr& x) { return Equal(Abs(x), x.Like(kInfinity)); }
/// ONNX Runtime keeps the sign of a zero only in `b`.
Expr Where(const Expr& condition, const Expr& a, const Expr& b);
/// Element by element.
Expr Maximum(const Expr& a, const Expr& b);
Expr Minimum(const Expr& a, const Expr& b);
/// Joins at least one part.
Expr Concat(const Exprs& parts, int64_t axis = 0);
/// 0, 1, ... count - 1, each plus `first`.
Shape Sequential(int64_t count, int64_t first = 0);

}  // namespace tenon::torch
