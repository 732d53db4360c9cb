#pragma once

// Values as expressions, so that a rule reads as its formula: `x * x.Op(kSigmoid)`. An expression
// may use any operator of any opset. The converter carries the new nodes on to the target, or
// refuses the node that needed them.

#include <absl/functional/function_ref.h>

#include <limits>
#include <optional>
#include <vector>

#include "passes/onnx/opsets/history.h"
#include "passes/onnx/opsets/knowledge.h"
#include "tenon/ir/float_ranges.h"
#include "tenon/onnx/ops.h"
#include "tenon/support/refusal.h"

namespace tenon::onnx::opsets {

using enum ElementType;

inline constexpr int64_t kLastIndex = std::numeric_limits<int64_t>::max();
inline constexpr double kInfinite = std::numeric_limits<double>::infinity();

class Expr;
using Exprs = std::vector<Expr>;

// Where expressions are built.
class Site {
 public:
  Site(const Builder& builder, Knowledge& knowledge, History& history)
      : builder_(builder), knowledge_(knowledge), history_(history) {}
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;

  Builder& builder() { return builder_; }
  Knowledge& knowledge() const { return knowledge_; }
  History& history() const { return history_; }

  // Writes the node for the first opset, from the graph's and from `since`, that has the operator
  // for these types. A result that is known becomes a constant.
  Exprs Emit(const OpName& op, const Exprs& inputs, Attributes attributes, size_t outputs = 1,
             int64_t since = kFirstOpsetOfParts);
  // A Loop or Scan. `body` gets the block's arguments, and returns its results.
  Exprs EmitLoop(const OpName& op, const Exprs& inputs, Attributes attributes,
                 const std::vector<Type>& arguments, size_t outputs,
                 absl::FunctionRef<Exprs(const Exprs&)> body);
  // Moves the nodes of `block` here, with `arguments` for its own, and returns its results.
  Exprs Adopt(Block& block, const Exprs& arguments);

  Expr Constant(const Tensor& tensor);
  // Of int64: a vector, and a scalar.
  Expr Ints(const Shape& values);
  Expr Int(int64_t value);

 protected:
  // Null if the graph's opset lacks the operator, or lacks it for these types.
  Node* TryCreate(const OpName& op, const Exprs& inputs, Attributes attributes, size_t outputs);
  Exprs ResultsOf(Node& node);

 private:
  // Since this one, any axis may count from the back.
  static constexpr int64_t kFirstOpsetOfParts = 11;

  Builder builder_;
  Knowledge& knowledge_;
  History& history_;
};

class Expr {
 public:
  // An absent operand.
  Expr() = default;
  Expr(Site& site, Value* value) : site_(&site), value_(value) {}

  explicit operator bool() const { return value_ != nullptr; }
  Value* value() const { return value_; }
  Site& site() const { return *site_; }

  Type type() const { return Operand(value_)->type(); }
  bool has_rank() const { return type().has_rank(); }
  // These refuse the node if they are unknown.
  ElementType element() const;
  int64_t rank() const;
  // `axis` counted from the front, among `rank() + added` axes.
  int64_t Axis(int64_t axis, int64_t added = 0) const;
  bool Is(ElementType element) const { return type().element_type() == element; }
  bool is_integer() const { return IsInteger(type().element_type()); }
  // Unknown without a rank.
  Dim dim(int64_t axis) const;
  // Whether it has at least one element in every run.
  bool is_never_empty() const;
  bool IsNeverEmptyAlong(int64_t axis) const;

  // What it holds, if that is the same in every run.
  Tensor known() const;
  std::optional<Shape> ints() const;
  std::optional<double> number() const;
  std::optional<Contents> contents() const;

  Expr Op(const OpName& op, const Exprs& rest = {}, Attributes attributes = {}) const;
  // Says what the operator that reads it demands of its rank.
  Expr WithRank(int64_t rank) const;
  // A scalar of the same element type.
  Expr Like(double value) const;
  Expr Cast(ElementType to) const;
  Expr CastLike(const Expr& other) const;

  // Vectors of int64: the shape, a part of it, and with one element a size, the rank and the count.
  Expr Sizes(int64_t start = 0, int64_t end = kLastIndex) const;
  Expr Size(int64_t axis) const;
  Expr Rank() const { return Sizes().Sizes(); }
  Expr Count() const;
  // One element of a vector, as a vector; the product of all.
  Expr At(int64_t index) const;
  Expr Product() const;
  // Its only element, with rank 0.
  Expr Scalar() const;
  // 0, 1, ... up to its only element.
  Expr Iota() const;

  // The sizes are joined. 0 is a size here, whereas for View it copies the operand's.
  Expr Reshape(const Exprs& sizes) const;
  Expr View(const Shape& sizes) const;
  Expr Unsqueeze(const Shape& axes) const;
  Expr Squeeze(const Shape& axes) const;
  // Appends axes of size 1.
  Expr Trailing(int64_t count) const;
  Expr Transpose(const Shape& permutation) const;
  Expr Expand(const Exprs& sizes) const;
  // `value` in the same shape, but with `count` elements along `axis`, which is not negative.
  Expr Slab(int64_t axis, int64_t count, const Expr& value) const;
  Expr Slice(int64_t axis, int64_t start, int64_t end, int64_t step = 1) const;
  Expr Slice(int64_t axis, const Expr& start, const Expr& end) const;
  Expr Reversed(int64_t axis) const { return Slice(axis, -1, -kLastIndex, -1); }
  Expr Gather(int64_t axis, const Expr& indices) const;
  Expr Reduce(const OpName& op, const Shape& axes, bool keep = true) const;

 private:
  Site* site_ = nullptr;
  Value* value_ = nullptr;
};

// Integers divide toward zero; their remainder has the sign of the divisor.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
inline Expr operator%(const Expr& a, const Expr& b) { return a.Op(kMod, {b}); }
inline Expr operator<(const Expr& a, const Expr& b) { return a.Op(kLess, {b}); }
inline Expr operator>(const Expr& a, const Expr& b) { return a.Op(kGreater, {b}); }
inline Expr operator&(const Expr& a, const Expr& b) { return a.Op(kAnd, {b}); }
inline Expr operator|(const Expr& a, const Expr& b) { return a.Op(kOr, {b}); }
inline Expr operator~(const Expr& a) { return a.Op(kNot); }
inline Expr operator+(const Expr& a, double b) { return a + a.Like(b); }
inline Expr operator-(const Expr& a, double b) { return a - a.Like(b); }
inline Expr operator*(const Expr& a, double b) { return a * a.Like(b); }
inline Expr operator/(const Expr& a, double b) { return a / a.Like(b); }
inline Expr operator%(const Expr& a, double b) { return a % a.Like(b); }
inline Expr operator<(const Expr& a, double b) { return a < a.Like(b); }
inline Expr operator>(const Expr& a, double b) { return a > a.Like(b); }
inline Expr operator-(double a, const Expr& b) { return b.Like(a) - b; }
inline Expr Equal(const Expr& a, const Expr& b) { return a.Op(kEqual, {b}); }
inline Expr Equal(const Expr& a, double b) { return Equal(a, a.Like(b)); }
inline Expr Max(const Expr& a, const Expr& b) { return a.Op(kMax, {b}); }
inline Expr Max(const Expr& a, double b) { return Max(a, a.Like(b)); }
inline Expr Min(const Expr& a, const Expr& b) { return a.Op(kMin, {b}); }
inline Expr Min(const Expr& a, double b) { return Min(a, a.Like(b)); }
Expr Where(const Expr& condition, const Expr& a, const Expr& b);
Expr Concat(const Exprs& parts, int64_t axis = 0);

// first, first + 1, ... end - 1
Shape Span(int64_t first, int64_t end);

// Indices that may count from the back of an axis of this size, counted from its front.
Expr FromFront(const Expr& indices, const Expr& size);
// For each of `rank` axes, whether the vector `axes` names it.
Expr NamedAxes(const Expr& axes, const Expr& rank);
// `x` as [outer, size of the axis, inner], for an axis that is known only at run time.
Expr AroundAxis(const Expr& x, const Expr& axis);

}  // namespace tenon::onnx::opsets
