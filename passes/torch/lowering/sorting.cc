// Sorting, and searching what is sorted.

#include <algorithm>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// NaN is above all in PyTorch, and has no order in TopK. A wider type has room for it.
Expr SortKeys(const Expr& x) {
  if (!x.is_float()) return BitWidth(x.element()) < 32 ? x.Cast(kInt32) : x;
  const Expr wide = x.Cast(IsHalf(x.element()) ? kFloat32 : kFloat64);
  const double largest =
      IsHalf(x.element()) ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
  return Where(IsNaN(wide), wide.Like(kInfinity), Minimum(wide, wide.Like(largest)));
}

Expr SortedPlaces(const Expr& x, int64_t axis, const Expr& count, bool largest_first) {
  const auto top = [&](const Expr& k) {
    return SortKeys(x).MultiOp(kTopK, {k}, {{"axis", axis}, {"largest", largest_first ? 1 : 0}},
                               2)[1];
  };
  const Shape before = Sequential(x.has_rank() ? axis : 0);
  if (std::ranges::none_of(before, [&](int64_t i) { return x.may_be_empty(i); })) return top(count);
  // ONNX Runtime divides by the number of rows, and so ends the process, unless it is to find none.
  Exprs sizes = x.Sizes();
  sizes[axis] = count;
  return top(count * Minimum(x.Count(before), x.Ints({1}))).Reshape(sizes);
}

// The values, and their places.
Exprs Sorted(const Expr& x, int64_t axis, const Expr& count, bool largest_first) {
  if (x.is_scalar()) return {x, x.Constant(Tensor::Scalar<int64_t>(0))};
  axis = x.AnyAxis(axis);
  const Expr places = SortedPlaces(x, axis, count ? count.Single() : x.Size(axis), largest_first);
  return {x.Op(kGatherElements, {places}, {{"axis", axis}}), places};
}

// The stable overloads have that flag before the axis.
Exprs Sort(Call& c) {
  const size_t at = c.size() == 4 ? 2 : 1;
  return Sorted(c[0], c.Int(at, -1), {}, c.Bool(at + 1));
}

// Counts the boundaries below each value. Both are op(a, b, out_int32, right...).
Expr Bucketize(Call& c) {
  const size_t values = c.name() == "bucketize" ? 0 : 1;
  const ElementType type = c.Promoted({0, 1});
  const Expr x = c.As(values, type).Unsqueeze({-1});
  Expr boundaries = c.As(1 - values, type);
  if (boundaries.rank() > 1) boundaries = boundaries.Unsqueeze({boundaries.rank() - 1});
  const bool is_right = c.Bool(3) || c.String(4) == "right";
  const Expr is_below = Not(is_right ? Less(x, boundaries) : LessOrEqual(x, boundaries));
  return is_below.Cast(c.Bool(2) ? kInt32 : kInt64).Reduce(kReduceSum, {-1}, false);
}

}  // namespace

void AddSorting(Lowerings& table) {
  table.Add("topk", "T....",
            [](Call& c) { return Sorted(c[0], c.Int(2, -1), c[1], c.Bool(3, true)); });
  table.Add("sort", "T...", Sort);
  table.Add("argsort", "T...", [](Call& c) { return Sort(c)[1]; });
  table.Add("bucketize searchsorted", "TT....", Bucketize);
}

}  // namespace tenon::torch
