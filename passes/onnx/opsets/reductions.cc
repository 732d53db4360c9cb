// Reductions, running sums and products, and sorting.

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

// Each axis becomes two, of which one has size 1: the first is kept and the second reduced.
Exprs ReduceUnknownAxes(Change& c) {
  const Expr x = c[0];
  const Expr sizes = x.Sizes();
  Expr is_reduced = NamedAxes(c[1], x.Rank());
  if (!c.Flag("noop_with_empty_axes")) is_reduced = is_reduced | Equal(c[1].Count(), 0);
  const Expr one = c.Int(1);
  const Expr pairs = Concat(
      {Where(is_reduced, one, sizes).Unsqueeze({1}), Where(is_reduced, sizes, one).Unsqueeze({1})},
      1);
  Shape odd = Span(0, x.rank());
  for (int64_t& axis : odd) axis = 2 * axis + 1;
  const Expr y = c.Rebuild({x.Reshape({pairs.View({2 * x.rank()})})},
                           {{"axes", odd}, {"keepdims", 0}, {"noop_with_empty_axes", {}}})[0];
  if (c.Flag("keepdims", true)) return {y};
  return {y.Reshape({sizes.Op(kCompress, {~is_reduced}, {{"axis", 0}})})};
}

// ReduceMean(x, [1]) -> ReduceMean<axes=[1]>(x)
Exprs ReduceAxes(Change& c) {
  const Expr x = c[0];
  const bool is_scalar = x.has_rank() && x.rank() == 0;
  const std::optional<Shape> axes = c[1] && !is_scalar ? c[1].ints() : Shape();
  if (!axes) return ReduceUnknownAxes(c);
  if (!axes->empty() || !c.Flag("noop_with_empty_axes")) {
    if (c.node().num_inputs() == 1) return c.Without({"noop_with_empty_axes"});
    return c.Rebuild({x},
                     {{"axes", axes->empty() ? Attribute() : *axes}, {"noop_with_empty_axes", {}}});
  }
  // Over no axis, these still do to each element what they do before and after summing.
  if (!c.Is(kReduceL1) && !c.Is(kReduceL2) && !c.Is(kReduceLogSum) && !c.Is(kReduceSumSquare)) {
    return {x};
  }
  return c.Rebuild({x.Unsqueeze({0})},
                   {{"axes", Shape{0}}, {"keepdims", 0}, {"noop_with_empty_axes", {}}});
}

// Over nothing, the result is an end of the type, which is not that of the wider one.
Exprs ReduceNarrowTypes(Change& c) {
  const Expr x = c[0];
  if (c.history().Takes(c.node().name(), c.opset(), 0, x.type())) return {};
  Expr y = c.Rebuild({x.Cast(kInt32), c[1]})[0];
  if (!x.is_never_empty()) {
    const double low = x.Is(kInt8) ? -128 : 0;
    y = c.Is(kReduceMax) ? Max(y, low) : Min(y, x.Is(kBool) ? 1 : low + 255);
  }
  return {y.CastLike(x)};
}

Exprs LastIndex(Change& c) {
  if (!c.Flag("select_last_index")) return c.Without({"select_last_index"});
  const int64_t axis = c.IntOr("axis", 0);
  const Expr first = c.Rebuild({c[0].Reversed(axis)}, {{"select_last_index", {}}})[0];
  return {c[0].Size(axis).Scalar() - 1 - first};
}

Exprs TopKArguments(Change& c) {
  const Expr x = c[0];
  if (c.step() == 10) {
    const std::optional<Shape> k = c[1].ints();
    if (!k || k->size() != 1) Refuse("before opset 10, its k must be a constant");
    if (k->front() < 0) Refuse("its k is negative");
    if (k->front() > 0) return c.Rebuild({x}, {{"k", k->front()}});
    // As an attribute, k must be positive.
    const Expr none = x.Slice(c.IntOr("axis", -1), 0, 0);
    return {none, none.Cast(kInt64)};
  }
  const bool is_largest = c.Flag("largest", true);
  const int64_t axis = c.IntOr("axis", -1);
  if (!c.Has("largest") && !c.Has("sorted") && axis >= -1) return {};
  if (x.is_integer()) RefuseType(kTopK, x.type(), c.opset());
  Exprs results =
      c.Rebuild({is_largest ? x : x.Op(kNeg), c[1]},
                {{"axis", axis == -1 ? axis : x.Axis(axis)}, {"largest", {}}, {"sorted", {}}});
  if (!is_largest) results[0] = results[0].Op(kNeg);
  return results;
}

// The neutral element goes first. So the Scan is never empty, and its results are the exclusive
// ones followed by the total.
Exprs CumulateByScan(Change& c) {
  c.Slow("it takes one trip of a Scan for each element along its axis");
  const std::optional<Shape> known_axis = c[1].ints();
  const bool is_direct = known_axis && known_axis->size() == 1 && c[0].has_rank();
  Expr x = is_direct ? c[0] : AroundAxis(c[0], c[1]).WithRank(3);
  const int64_t axis = is_direct ? x.Axis(known_axis->front()) : 1;
  // ONNX Runtime dies on a Scan of empty slices, so each axis that may be empty gets a spare.
  Shape widened = Span(0, x.rank());
  std::erase_if(widened, [&](int64_t i) { return i == axis || x.IsNeverEmptyAlong(i); });
  for (const int64_t i : widened) x = Concat({x, x.Slab(i, 1, x.Like(0))}, i);
  const bool is_reversed = c.Flag("reverse");
  const OpName& op = c.Is(kCumSum) ? kAdd : kMul;
  const Expr neutral = x.Like(c.Is(kCumSum) ? 0 : 1).Expand({x.Sizes(0, axis), x.Sizes(axis + 1)});
  const Expr first = neutral.Unsqueeze({axis});
  const Shape directions = {is_reversed ? 1 : 0};
  const Expr all = c.EmitLoop(
      kScan, {neutral, is_reversed ? Concat({x, first}, axis) : Concat({first, x}, axis)},
      {{"num_scan_inputs", 1},
       {"scan_input_axes", Shape{axis}},
       {"scan_output_axes", Shape{axis}},
       {"scan_input_directions", directions},
       {"scan_output_directions", directions}},
      {neutral.type(), neutral.type()}, 2, [&](const Exprs& given) {
        const Expr next = given[0].Op(op, {given[1]});
        return Exprs{next, next};
      })[1];
  Expr y =
      is_reversed == c.Flag("exclusive") ? all.Slice(axis, 1, kLastIndex) : all.Slice(axis, 0, -1);
  for (const int64_t i : widened) y = y.Slice(i, 0, -1);
  return {is_direct ? y : y.Reshape({c[0].Sizes()})};
}

}  // namespace

void AddReductionRules(RuleSet& rules) {
  AddRule(rules, "reduce-axes", ReduceAxes);
  AddRule(rules, "reduce-narrow-types", ReduceNarrowTypes);
  AddRule(rules, "last-index", LastIndex);
  AddRule(rules, "top-k-arguments", TopKArguments);
  AddRule(rules, "cumulate-by-scan", CumulateByScan);
}

}  // namespace tenon::onnx::opsets
