// Operators that reduce groups of elements: by an index, a bag, a bin, or equal values.

#include <algorithm>

#include "passes/torch/lowering/iteration.h"
#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

Expr RunningCount(const Expr& x, int64_t axis) {
  return x.Cast(kInt64).Op(kCumSum, {x.Constant(Tensor::Scalar(axis))});
}

// The sum of the weights in each bin. The place `count` is in none.
Expr Binned(const Expr& places, const Expr& weights, const Expr& count) {
  const Expr zeros = weights.Like(0).Fill(count.Single() + 1);
  const Expr terms = weights.is_scalar() ? weights.Fill(places.ShapeOf()) : weights;
  return ScatterAlong(zeros, 0, places, terms, "add").Slice(0, 0, -1);
}

Expr IndexReduce(Call& c) {
  const Expr source = c["source"].AtLeastVector();
  const Expr places = Spread(c.As("index", kInt64).Flat(), source, c.Int("dim"));
  return ScatterReduce(c["self"], c.Int("dim"), places, source, c.String("reduce"),
                       c.Bool("include_self"));
}

// Indices that are padding, or past the last offset, go to a spare bag.
Exprs EmbeddingBags(Call& c) {
  constexpr std::string_view kModes[] = {"sum", "mean", "amax"};
  Require(c.Int("mode") >= 0 && c.Int("mode") < 3, "its mode is unknown");
  const Expr weight = c["weight"];
  const Expr indices = c.As("indices", kInt64).Flat();
  const Expr offsets = c.As("offsets", kInt64);
  const Expr count = c.Bool("include_last_offset") ? offsets.Size(0) - 1 : offsets.Size(0);
  Expr bags = RunningCount(Binned(offsets, offsets.Like(1), indices.Size(0)), 0) - 1;
  if (c.Has("padding_idx") && (c.name() == "embedding_bag" || c.Int("padding_idx") >= 0)) {
    const Expr padding = Remainder(c["padding_idx"], weight.Size(0));
    bags = Where(Equal(indices, padding), count, bags);
  }
  Expr rows = weight.Gather(0, indices);
  if (c.Has("per_sample_weights")) rows = rows * c["per_sample_weights"].Flat().Trailing(1);
  const std::string_view mode = kModes[c.Int("mode")];
  if (mode == "amax") {
    // ATen's maximum keeps a NaN only in the first row of a bag.
    const Expr order = indices.Size(0).Iota();
    const Expr firsts = ScatterReduce(order.Like(0).Fill(count + 1), 0, bags, order, "amin", false);
    const Expr is_later = Less(firsts.Gather(0, bags), order).Trailing(1);
    rows = Where(is_later & IsNaN(rows), rows.Like(-kInfinity), rows);
  }
  const Expr zeros = rows.Like(0).Fill(Concat({count + 1, weight.Size(1)}));
  return {
      ScatterReduce(zeros, 0, Spread(bags, rows, 0), rows, mode, mode == "sum").Slice(0, 0, -1)};
}

Expr BinCount(Call& c) {
  const Expr x = c.As("self", kInt64);
  const Expr count = Extreme(Concat({x + 1, c["minlength"].Single()}), true, {}, false);
  if (!c.Has("weights")) return Binned(x, x.Like(1), count);
  return Binned(x, c["weights"].element() == kFloat32 ? c["weights"] : c.As("weights", kFloat64),
                count);
}

// The least and the largest element, or 0 and `if_empty`. If they are equal, each moves by
// `margin`.
Exprs BinRange(const Expr& x, Expr low, Expr high, double margin, double if_empty) {
  if (!low) {
    const Expr is_empty = IsZero(x.Size(0));
    const auto extreme = [&](bool is_max, double otherwise) {
      const Expr spare = x.Like(otherwise).Fill(is_empty.Cast(kInt64));
      return Extreme(x.may_be_empty() ? Concat({x, spare}) : x, is_max, {}, false);
    };
    low = extreme(false, 0);
    high = extreme(true, if_empty);
  }
  const Expr widening = Equal(low, high).Cast(x.element()) * margin;
  return {low - widening, high + widening};
}

Expr EvenHistogram(Call& c) {
  Require(c["self"].is_float() && !IsHalf(c["self"].element()), "it needs float32 or float64");
  const Expr x = c["self"].Flat();
  const bool is_given = c.Float("min") != c.Float("max");
  const Exprs range = BinRange(x, is_given ? c.As("min", x.element()) : Expr(),
                               c.As("max", x.element()), 1, c.Float("max"));
  const Expr count = c["bins"];
  const Expr is_inside = LessOrEqual(range[0], x) & LessOrEqual(x, range[1]);
  const Expr places = (x - range[0]) * count.Cast(x.element()) / (range[1] - range[0]);
  return Binned(Where(is_inside, Minimum(places.Cast(kInt64), count - 1), count), x.Like(1), count);
}

Exprs Histogram(Call& c) {
  const Expr x = c["self"].Flat();
  Expr edges = c["bins"];
  if (!c.IsTensor("bins")) {
    const Exprs given = c.Has("range") ? c.Items("range") : Exprs(2);
    Require(given.size() == 2, "its range needs two numbers");
    const auto end = [&](const Expr& e) { return e ? e.Cast(x.element()) : e; };
    const Exprs range = BinRange(x, end(given[0]), end(given[1]), 0.5, 1);
    edges = Linspace(range[0], range[1], c["bins"] + 1, x.element());
  }
  const Expr count = edges.Size(0) - 1;
  const Expr is_inside = LessOrEqual(edges.Select(0, 0), x) & LessOrEqual(x, edges.Select(0, -1));
  const Expr places =
      LessOrEqual(edges.Slice(0, 1, -1), x.Trailing(1)).Cast(kInt64).Reduce(kReduceSum, {1}, false);
  const Expr sums = Binned(Where(is_inside, places, count),
                           c.Has("weight") ? c["weight"].Flat() : x.Like(1), count);
  if (!c.Bool("density")) return {sums, edges};
  const Expr widths = edges.Slice(0, 1, kToTheEnd) - edges.Slice(0, 0, -1);
  return {sums / sums.Reduce(kReduceSum, {}, false) / widths, edges};
}

// A stable sort by each column, from the last.
Expr RowOrder(const Expr& rows) {
  const Expr columns = rows.Size(1).Scalar();
  const auto by_column = [&](const Expr& i, const Exprs& order) {
    const Expr keys = rows.Gather(1, columns - 1 - i).Gather(0, order[0]);
    return Exprs{order[0].Gather(0, Sorted(keys, 0, {}, false)[1])};
  };
  return Iterate(columns, {rows.Size(0).Iota()}, by_column)[0];
}

// The distinct items, the number of each item's own, and how often each occurs. Each NaN is
// distinct, which ONNX's Unique does not promise.
Exprs Distinct(Call& c) {
  const bool has_axis = c.Has("dim");
  const Expr x = has_axis ? c["self"] : c["self"].Flat();
  const int64_t axis = x.Axis(c.Int("dim", 0));
  Shape order = Sequential(x.rank());
  std::rotate(order.begin(), order.begin() + std::min(axis, x.rank()),
              order.begin() + std::min(axis + 1, x.rank()));
  const Expr rows = x.Transpose(order).Op(kFlatten, {}, {{"axis", 1}});
  const Expr all = rows.Size(0).Iota();
  const bool sorts = !c.name().ends_with("consecutive");
  const Expr places = sorts ? RowOrder(rows) : all;
  const Expr ordered = rows.Gather(0, places);
  const Expr differences = Not(Equal(ordered, ordered.Gather(0, all - 1))).Cast(kInt64);
  const Expr is_new = IsZero(all) | Not(IsZero(differences.Reduce(kReduceSum, {1}, false)));
  const Expr starts = is_new.Op(kNonZero).Squeeze({0});

  const Expr nothing = x.Ints({});
  Expr numbers = RunningCount(is_new, 0) - 1;
  if (sorts) numbers = ScatterAlong(numbers, 0, places, numbers);
  if (!has_axis) numbers = c.Bool("return_inverse") ? numbers.Reshape(c["self"].Sizes()) : nothing;
  const Expr counts = Concat({starts, rows.Size(0)}).Slice(0, 1, kToTheEnd) - starts;
  return {x.Gather(axis, places.Gather(0, starts)), numbers,
          has_axis || c.Bool("return_counts") ? counts : nothing};
}

// The least of the most frequent values, and its last place.
Exprs MostFrequent(Call& c) {
  const Expr x = c["self"].AtLeastVector();
  const int64_t axis = x.Axis(c.Int("dim"));
  const Exprs sorted = Sorted(x, axis, {}, false);
  const Expr earlier = sorted[0].Gather(axis, Remainder(x.Size(axis).Iota() - 1, x.Size(axis)));
  const Expr is_first = IsZero(x.Size(axis).Iota()).Trailing(x.rank() - 1 - axis);
  const Expr runs = RunningCount(is_first | Not(Equal(sorted[0], earlier)), axis) - 1;
  const Expr lengths = ScatterAlong(runs.Like(0).Fill(x.ShapeOf()), axis, runs,
                                    runs.Like(1).Fill(x.ShapeOf()), "add");
  const Expr longest = ArgExtreme(lengths, true, axis, true);
  const Expr last =
      RunningCount(lengths, axis).Op(kGatherElements, {longest}, {{"axis", axis}}) - 1;
  return PickedRank(c, sorted, axis, last);
}

}  // namespace

Expr ScatterReduce(const Expr& x, int64_t axis, const Expr& indices, const Expr& updates,
                   std::string_view mode, bool includes_self) {
  const auto all = [&](const Expr& value) { return value.Fill(indices.ShapeOf()); };
  if (mode == "amax" || mode == "amin") {
    // Any of the updates will do to start from.
    return ScatterAlong(includes_self ? x : ScatterAlong(x, axis, indices, updates), axis, indices,
                        updates, mode.substr(1));
  }
  if (mode != "sum" && mode != "mean" && mode != "prod")
    Refuse("the reduction ", Named(mode), " is not supported");
  const Expr start =
      includes_self ? x : ScatterAlong(x, axis, indices, all(x.Like(mode == "prod" ? 1 : 0)));
  if (mode != "mean")
    return ScatterAlong(start, axis, indices, updates, mode == "sum" ? "add" : "mul");
  const Expr one = x.Ints({1}).Scalar();
  const Expr counts = ScatterAlong(one.Like(includes_self ? 1 : 0).Fill(x.ShapeOf()), axis, indices,
                                   all(one), "add");
  const Expr sums = ScatterAlong(start.Widened(), axis, indices, updates.Widened(), "add");
  const Expr divisor = Maximum(counts, one).Cast(sums.element());
  return (x.is_float() ? sums / divisor : FloorDivide(sums, divisor)).Cast(x.element());
}

void AddGrouping(Lowerings& table) {
  table.Add("index_reduce", IndexReduce);
  table.AddInFloat32("embedding_bag _embedding_bag _embedding_bag_forward_only", EmbeddingBags);
  table.Add("bincount", BinCount);
  table.Add("histc", EvenHistogram);
  table.Add("histogram", Histogram);
  table.Add("_unique _unique2 unique_dim unique_consecutive", Distinct);
  table.Add("mode", MostFrequent);
}

}  // namespace tenon::torch
