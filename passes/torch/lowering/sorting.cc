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
  if (x.element() == kFloat64) return Where(IsNaN(x), x.Like(kInfinity), x);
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

// Its keys do not tell NaN from infinity, so a second stable sort does.
Expr SortedPlacesOfFloat64(const Expr& x, int64_t axis, const Expr& count, bool largest_first) {
  const Expr order = SortedPlaces(x, axis, x.Size(axis), largest_first);
  const Expr is_nan = IsNaN(x).Op(kGatherElements, {order}, {{"axis", axis}});
  return order.Op(kGatherElements, {SortedPlaces(is_nan, axis, count, largest_first)},
                  {{"axis", axis}});
}

Exprs Sort(Call& c) { return Sorted(c["self"], c.Int("dim"), {}, c.Bool("descending")); }

// Counts the boundaries below each value.
Expr Bucketize(Call& c) {
  // A count needs no order, so a `sorter` changes nothing.
  const ElementType type = c.Promoted({"self", "boundaries|sorted_sequence"});
  const Expr x = c.As("self", type).Unsqueeze({-1});
  Expr boundaries = c.As("boundaries|sorted_sequence", type);
  if (boundaries.rank() > 1) boundaries = boundaries.Unsqueeze({boundaries.rank() - 1});
  const bool is_right = c.Bool("right") || c.String("side") == "right";
  const Expr is_below = Not(is_right ? Less(x, boundaries) : LessOrEqual(x, boundaries));
  return is_below.Cast(c.Bool("out_int32") ? kInt32 : kInt64).Reduce(kReduceSum, {-1}, false);
}

Expr CountOfNumbers(const Expr& x, int64_t axis) {
  if (!x.is_float()) return x.Size(axis).Scalar();
  return Not(IsNaN(x)).Cast(kInt64).Reduce(kReduceSum, {axis}, true);
}

// The lower of two middle elements. Unless NaNs are passed over, it is the first of them.
Exprs Median(Call& c) {
  Expr x = c.Has("dim") ? c["self"].AtLeastVector() : c["self"].Flat();
  if (!c.Has("dim") && x.is_float() && x.may_be_empty()) {
    // The median of nothing is NaN.
    const Expr nan = x.Like(std::numeric_limits<double>::quiet_NaN());
    x = Concat({x, nan.Fill(IsZero(x.Size(0)).Cast(kInt64))});
  }
  const int64_t axis = x.Axis(c.Int("dim", 0));
  const Expr size = x.Size(axis).Scalar();
  const Expr count = CountOfNumbers(x, axis);
  const Expr rank = c.name() == "median" ? Where(Less(count, size), count, (size - 1) / 2)
                                         : (Where(IsZero(count), size, count) - 1) / 2;
  return PickedRank(c, Sorted(x, axis, {}, false), axis, rank);
}

// The quantiles lie along the last axis, until the end.
Expr Quantile(Call& c) {
  const Expr self = c["self"].AtLeastVector();
  const int64_t axis = self.Axis(c.Int("dim", 0));
  Shape order = Sequential(self.rank());
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  const Expr x = c.Has("dim") ? self.Transpose(order) : self.Flat();
  const int64_t last = x.rank() - 1;
  const Expr q = c.As("q", x.element());
  const Expr top = (x.Size(last) - 1).Cast(x.element());
  const Expr highest = (CountOfNumbers(x, last) - 1).Cast(x.element());
  const Expr rank = c.name() == "quantile" ? Where(Less(highest, top), top, q * top)
                                           : Maximum(q * highest, x.Like(0));
  const Expr sorted = Sorted(x, last, {}, false)[0];
  const auto at = [&](const OpName& rounding) {
    return sorted.Op(kGatherElements, {rank.Op(rounding).Cast(kInt64)}, {{"axis", last}});
  };
  const std::string_view way = c.String("interpolation");
  Expr result = at(way == "higher" ? kCeil : way == "nearest" ? kRound : kFloor);
  if (way == "linear" || way == "midpoint") {
    result = Lerp(result, at(kCeil), way == "linear" ? rank - rank.Op(kFloor) : x.Like(0.5));
  }
  order = Sequential(last);
  order.insert(order.begin(), last);
  result = result.Transpose(order);
  if (c.Bool("keepdim") && !c["self"].is_scalar())
    result = c.Has("dim") ? result.Unsqueeze({axis + 1}) : result.Trailing(self.rank());
  return q.is_scalar() ? result.Squeeze({0}) : result;
}

}  // namespace

Exprs Sorted(const Expr& x, int64_t axis, const Expr& count, bool largest_first) {
  if (x.is_scalar()) return {x, x.Constant(Tensor::Scalar<int64_t>(0))};
  axis = x.AnyAxis(axis);
  const auto sort = x.element() == kFloat64 ? SortedPlacesOfFloat64 : SortedPlaces;
  const Expr places = sort(x, axis, count ? count.Single() : x.Size(axis), largest_first);
  return {x.Op(kGatherElements, {places}, {{"axis", axis}}), places};
}

Exprs PickedRank(const Call& c, const Exprs& sorted, int64_t axis, const Expr& rank) {
  Exprs picked;
  for (const Expr& each : sorted) {
    const Expr kept = rank.is_scalar() ? each.Gather(axis, rank.Single())
                                       : each.Op(kGatherElements, {rank}, {{"axis", axis}});
    picked.push_back(c.Bool("keepdim") && !c["self"].is_scalar() ? kept : kept.Squeeze({axis}));
  }
  return picked;
}

void AddSorting(Lowerings& table) {
  table.Add("topk",
            [](Call& c) { return Sorted(c["self"], c.Int("dim"), c["k"], c.Bool("largest")); });
  table.Add("sort", Sort);
  table.Add("argsort", [](Call& c) { return Sort(c)[1]; });
  table.Add("bucketize searchsorted", Bucketize);
  table.Add("msort", [](Call& c) { return Sorted(c["self"], 0, {}, false)[0]; });
  table.Add("kthvalue", [](Call& c) {
    const Expr x = c["self"].AtLeastVector();
    const int64_t axis = x.Axis(c.Int("dim"));
    return PickedRank(c, Sorted(x, axis, c["k"], false), axis, c["k"] - 1);
  });
  table.Add("median nanmedian", Median);
  table.Add("quantile nanquantile", Quantile);
}

}  // namespace tenon::torch
