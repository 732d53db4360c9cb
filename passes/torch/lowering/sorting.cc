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

Exprs Sort(Call& c) { return Sorted(c["self"], c.Int("dim"), {}, c.Bool("descending")); }

// Counts the boundaries below each value.
Expr Bucketize(Call& c) {
  Require(!c.Has("sorter"), "a sorter is not supported");
  const ElementType type = c.Promoted({"self", "boundaries|sorted_sequence"});
  const Expr x = c.As("self", type).Unsqueeze({-1});
  Expr boundaries = c.As("boundaries|sorted_sequence", type);
  if (boundaries.rank() > 1) boundaries = boundaries.Unsqueeze({boundaries.rank() - 1});
  const bool is_right = c.Bool("right") || c.String("side") == "right";
  const Expr is_below = Not(is_right ? Less(x, boundaries) : LessOrEqual(x, boundaries));
  return is_below.Cast(c.Bool("out_int32") ? kInt32 : kInt64).Reduce(kReduceSum, {-1}, false);
}

}  // namespace

void AddSorting(Lowerings& table) {
  table.Add("topk",
            [](Call& c) { return Sorted(c["self"], c.Int("dim"), c["k"], c.Bool("largest")); });
  table.Add("sort", Sort);
  table.Add("argsort", [](Call& c) { return Sort(c)[1]; });
  table.Add("bucketize searchsorted", Bucketize);
}

}  // namespace tenon::torch
