#include "passes/onnx/opsets/expr.h"

#include <algorithm>
#include <numeric>

namespace tenon::onnx::opsets {
namespace {

constexpr int64_t kOpsetWithAllowZero = 14;

// Sizes are computed in plenty, and most of their terms are neutral.
bool IsNeutral(const Expr& term, double neutral) {
  return term.is_integer() && term.number() == neutral && term.rank() == 0;
}

}  // namespace

ElementType Expr::element() const {
  if (Is(kUnknown)) Refuse("the element type of an operand is unknown");
  return type().element_type();
}

int64_t Expr::rank() const {
  if (!has_rank()) Refuse("the rank of an operand is unknown");
  return type().rank();
}

int64_t Expr::Axis(int64_t axis, int64_t added) const {
  if (axis >= 0 && !has_rank()) return axis;
  const std::optional<int64_t> front = NormalizeAxis(axis, rank() + added);
  if (!front) Refuse("its axis ", axis, " is out of range");
  return *front;
}

Dim Expr::dim(int64_t axis) const {
  const std::optional<int64_t> front = has_rank() ? NormalizeAxis(axis, rank()) : std::nullopt;
  return front ? type().dim(*front) : Dim();
}

bool Expr::is_never_empty() const {
  const ShapeFacts& facts = site_->knowledge().facts();
  return has_rank() &&
         std::ranges::all_of(type().dims(), [&](Dim size) { return facts.IsPositive(size); });
}

bool Expr::IsNeverEmptyAlong(int64_t axis) const {
  return site_->knowledge().facts().IsPositive(dim(axis));
}

Tensor Expr::known() const { return *this ? site_->knowledge().ValueOf(*value_) : Tensor(); }

std::optional<Shape> Expr::ints() const {
  if (*this && type().num_elements() == 0) return Shape();
  const Tensor tensor = known();
  return tensor && is_integer() ? std::optional(tensor.ToInts()) : std::nullopt;
}

std::optional<double> Expr::number() const {
  const Tensor tensor = known();
  if (!tensor || tensor.size() != 1 || Is(kString)) return std::nullopt;
  return tensor.DoubleAt(0);
}

std::optional<Contents> Expr::contents() const {
  if (const std::optional<Shape> numbers = ints())
    return Contents(numbers->begin(), numbers->end());
  return site_->knowledge().facts().contents(*value_);
}

Expr Expr::Op(const OpName& op, const Exprs& rest, Attributes attributes) const {
  Exprs inputs = {*this};
  inputs.insert(inputs.end(), rest.begin(), rest.end());
  return site_->Emit(op, inputs, attributes)[0];
}

Expr Expr::WithRank(int64_t wanted) const {
  if (has_rank()) {
    if (rank() != wanted) Refuse("an operand has rank ", rank(), ", not ", wanted);
    return *this;
  }
  // A shape of that length tells inference the rank.
  return View(Shape(wanted, 0));
}

Expr Expr::Like(double value) const {
  if (Is(kString)) return site_->Constant(Tensor::Strings({}, {""}));
  const std::vector values = {value};
  return site_->Constant(Tensor::FromDoubles(Is(kUnknown) ? kFloat64 : element(), {}, values))
      .CastLike(*this);
}

Expr Expr::Cast(ElementType to) const {
  return Is(to) ? *this : Op(kCast, {}, {{"to", static_cast<int64_t>(to)}});
}

Expr Expr::CastLike(const Expr& other) const {
  return other.Is(kUnknown) ? Op(kCastLike, {other}) : Cast(other.element());
}

Expr Expr::Sizes(int64_t start, int64_t end) const {
  const Expr all = Op(kShape);
  return start == 0 && end == kLastIndex ? all : all.Slice(0, start, end);
}

Expr Expr::Size(int64_t axis) const { return Sizes().At(axis); }
Expr Expr::Count() const { return Op(kSize).Unsqueeze({0}); }
Expr Expr::At(int64_t index) const { return Slice(0, index, index == -1 ? kLastIndex : index + 1); }

Expr Expr::Product() const {
  if (!dim(0).is_number()) return Concat({*this, site_->Ints({1})}).Reduce(kReduceProd, {0});
  Expr product = dim(0) == 0 ? site_->Ints({1}) : At(0);
  for (int64_t i = 1; i < dim(0).number(); ++i) product = product * At(i);
  return product;
}

Expr Expr::Scalar() const {
  if (!has_rank()) return View({});
  if (ProvablyDifferent(type().num_elements(), 1)) {
    Refuse("an operand of the type ", ToString(type()), " should be one number");
  }
  return rank() == 0 ? *this : Squeeze(Span(0, rank()));
}

Expr Expr::Iota() const { return Like(0).Op(kRange, {Scalar(), Like(1)}); }

Expr Expr::Reshape(const Exprs& sizes) const {
  const Expr shape = Concat(sizes);
  const std::optional<Shape> numbers = shape.ints();
  if (numbers && std::ranges::count(*numbers, 0) == 0) return View(*numbers);
  return site_->Emit(kReshape, {*this, shape}, {{"allowzero", 1}}, 1, kOpsetWithAllowZero)[0];
}

Expr Expr::View(const Shape& sizes) const { return Op(kReshape, {site_->Ints(sizes)}); }

Expr Expr::Unsqueeze(const Shape& axes) const {
  return axes.empty() ? *this : Op(kUnsqueeze, {}, {{"axes", axes}});
}

Expr Expr::Squeeze(const Shape& axes) const {
  return axes.empty() ? *this : Op(kSqueeze, {}, {{"axes", axes}});
}

Expr Expr::Trailing(int64_t count) const {
  return Unsqueeze(has_rank() ? Span(rank(), rank() + count) : Span(-count, 0));
}

Expr Expr::Transpose(const Shape& permutation) const {
  return std::ranges::is_sorted(permutation) ? *this : Op(kTranspose, {}, {{"perm", permutation}});
}

Expr Expr::Expand(const Exprs& sizes) const { return Op(kExpand, {Concat(sizes)}); }

Expr Expr::Slab(int64_t axis, int64_t count, const Expr& value) const {
  return value.Expand({Sizes(0, axis), site_->Ints({count}), Sizes(axis + 1)});
}

Expr Expr::Slice(int64_t axis, int64_t start, int64_t end, int64_t step) const {
  return Op(kSlice, {site_->Ints({start}), site_->Ints({end}), site_->Ints({axis}),
                     step != 1 ? site_->Ints({step}) : Expr()});
}

Expr Expr::Slice(int64_t axis, const Expr& start, const Expr& end) const {
  return Op(kSlice, {start, end, site_->Ints({axis})});
}

Expr Expr::Gather(int64_t axis, const Expr& indices) const {
  return Op(kGather, {indices}, {{"axis", axis}});
}

Expr Expr::Reduce(const OpName& op, const Shape& axes, bool keep) const {
  // On an empty tensor, ONNX Runtime ignores the axes that count from the back.
  Shape front = axes;
  for (int64_t& axis : front) axis = has_rank() ? Axis(axis) : axis;
  return Op(op, {}, {{"axes", front}, {"keepdims", keep ? 1 : 0}});
}

Expr operator+(const Expr& a, const Expr& b) { return IsNeutral(b, 0) ? a : a.Op(kAdd, {b}); }
Expr operator-(const Expr& a, const Expr& b) { return IsNeutral(b, 0) ? a : a.Op(kSub, {b}); }
Expr operator*(const Expr& a, const Expr& b) { return IsNeutral(b, 1) ? a : a.Op(kMul, {b}); }
Expr operator/(const Expr& a, const Expr& b) { return IsNeutral(b, 1) ? a : a.Op(kDiv, {b}); }

// ONNX Runtime chooses among few element types.
Expr Where(const Expr& condition, const Expr& a, const Expr& b) {
  if (a.Is(kBool)) return (condition & a) | (~condition & b);
  ElementType carrier = kUnknown;
  if (a.Is(kInt8) || a.Is(kInt16) || a.Is(kUInt16)) carrier = kInt32;
  if (a.Is(kUInt32) || a.Is(kUInt64)) carrier = kInt64;
  if (a.Is(kBFloat16)) carrier = kFloat32;
  if (carrier == kUnknown) return condition.Op(kWhere, {a, b});
  return condition.Op(kWhere, {a.Cast(carrier), b.Cast(carrier)}).CastLike(a);
}

Expr Concat(const Exprs& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0]
                           : parts.at(0).site().Emit(kConcat, parts, {{"axis", axis}})[0];
}

Shape Span(int64_t first, int64_t end) {
  Shape numbers(std::max<int64_t>(end - first, 0));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Expr FromFront(const Expr& indices, const Expr& size) {
  const Expr length = size.Scalar();
  if (length.number() > 0) return indices % length.CastLike(indices);
  // The axis may be empty, so nothing divides by its size. Old opsets compare no integers.
  const Expr given = indices.Cast(kInt64);
  const Expr is_negative =
      given.known() ? (given < 0).Cast(kInt64) : (length - given) / (length + 1);
  return (given + length * is_negative).CastLike(indices);
}

Expr NamedAxes(const Expr& axes, const Expr& rank) {
  // The last entry names no axis, so that there is something to sum.
  const Expr named = Concat({axes.Cast(kInt64).View({-1}) % rank, rank});
  return Equal(named.Unsqueeze({1}), rank.Iota()).Cast(kInt64).Reduce(kReduceSum, {0}, false) > 0;
}

Expr AroundAxis(const Expr& x, const Expr& axis) {
  const Expr sizes = x.Sizes();
  const Expr front = axis.Cast(kInt64).View({1}) % x.Rank();
  return x.Reshape({sizes.Slice(0, x.site().Ints({0}), front).Product(), sizes.Gather(0, front),
                    sizes.Slice(0, front + 1, x.Rank()).Product()});
}

}  // namespace tenon::onnx::opsets
