// Running results along an axis, and integrals and derivatives of samples.

#include "passes/torch/lowering/iteration.h"
#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// ATen accumulates in 64 bits.
Expr RunningProduct(const Expr& x, int64_t axis) {
  Require(!x.is_bool(), "ONNX cannot multiply bools");
  const Expr wide = x.Cast(x.is_float() ? kFloat64 : kInt64);
  const auto step = [](const Expr&, const Expr& item, const Exprs& state) {
    return Exprs{state[0] * item};
  };
  return RunningStates(wide, axis, {wide.Like(1)}, step)[0].Cast(x.element());
}

// The last of equal elements wins, and so does the last NaN.
Exprs RunningExtreme(Call& c) {
  const Expr x = c["self"];
  const auto step = [&](const Expr& index, const Expr& item, const Exprs& state) {
    const Expr& best = state[0];
    Expr wins = c.name() == "cummax" ? LessOrEqual(best, item) : LessOrEqual(item, best);
    wins = wins | IsZero(index);
    if (x.is_float()) wins = wins | IsNaN(item);
    return Exprs{Where(wins, item, best), Where(wins, index, state[1])};
  };
  return RunningStates(x, c.Int("dim"), {x.Like(0), x.Ints({0}).Scalar()}, step);
}

Expr RunningLogSumExp(Call& c) {
  const Expr x = c.As("self", kFloat64);
  const auto step = [](const Expr&, const Expr& item, const Exprs& state) {
    return Exprs{LogAddExp(state[0], item)};
  };
  return RunningStates(x, c.Int("dim"), {x.Like(-kInfinity)}, step)[0].Cast(c["self"].element());
}

// 1, x, x^2 and so on, along a new last axis.
Expr Vandermonde(Call& c) {
  const Expr x = (c["x"].is_float() ? c["x"] : c.As("x", kInt64)).AtLeastVector();
  const Expr is_first = IsZero((c.Has("N") ? c["N"] : x.Size(-1)).Iota());
  const Expr powers = RunningProduct(Where(is_first, x.Like(1), x.Trailing(1)), -1);
  return c.Bool("increasing", true) ? powers : powers.Slice(-1, -1, -kToTheEnd, -1);
}

Expr Earlier(const Expr& x, int64_t axis) { return x.Slice(axis, 0, -1); }
Expr Later(const Expr& x, int64_t axis) { return x.Slice(axis, 1, kToTheEnd); }

Expr Trapezoids(Call& c) {
  const ElementType type = c.Floating(c.Promoted({"y", "x"}));
  const Expr y = c.As("y", type);
  const int64_t axis = y.Axis(c.Int("dim"));
  Expr widths = c.Has("x") ? c.As("x", type) : c.As("dx", type);
  if (c.Has("x")) {
    Require(widths.rank() <= y.rank(), "its positions have more axes than its values");
    widths = widths.rank() == 1 ? widths.Trailing(y.rank() - 1 - axis) : widths;
    widths = widths.Unsqueeze(Sequential(y.rank() - widths.rank()));
    widths = Later(widths, axis) - Earlier(widths, axis);
  }
  const Expr areas = (Earlier(y, axis) + Later(y, axis)) * widths / 2;
  if (c.name() != "cumulative_trapezoid") return areas.Reduce(kReduceSum, {axis}, false);
  return RunningSum(areas, axis);
}

// The slope of the parabola through three neighbours. `spacing` is a step, or the positions.
Expr Slopes(const Expr& y, int64_t axis, const Expr& spacing, int64_t edge_order) {
  const bool is_even = spacing.is_scalar();
  const Expr steps =
      is_even ? spacing : (Later(spacing, 0) - Earlier(spacing, 0)).Trailing(y.rank() - 1 - axis);
  const Expr before = is_even ? steps : Earlier(steps, 0);
  const Expr after = is_even ? steps : Later(steps, 0);
  const Expr chords = (Later(y, axis) - Earlier(y, axis)) / steps;
  const Expr bends = (Later(chords, axis) - Earlier(chords, axis)) / (before + after);
  const Expr inner = is_even ? (y.Slice(axis, 2, kToTheEnd) - y.Slice(axis, 0, -2)) / (steps * 2)
                             : Earlier(chords, axis) + bends * before;
  Expr first = chords.Slice(axis, 0, 1);
  Expr last = chords.Slice(axis, -1, kToTheEnd);
  if (edge_order == 2) {
    first = first - (bends * before).Slice(axis, 0, 1);
    last = last + (bends * after).Slice(axis, -1, kToTheEnd);
  }
  return Concat({first, inner, last}, axis);
}

Expr Gradient(Call& c) {
  const Shape axes = c.Has("dim") ? c.Ints("dim") : Sequential(c["self"].rank());
  const Exprs spacings =
      c.IsList("spacing") ? c.Items("spacing") : Exprs(axes.size(), c.As("spacing", kFloat64, 1));
  Require(spacings.size() == axes.size(), "it needs one spacing for each axis");
  Exprs slopes;
  for (size_t i = 0; i < axes.size(); ++i) {
    const ElementType own = c["self"].element();
    const Expr& spacing = spacings[i];
    const ElementType type =
        c.Floating(spacing.is_scalar() ? own : PromoteTypes(own, spacing.element()));
    const Expr y = c.As("self", Opmath(type));
    slopes.push_back(
        Slopes(y, y.Axis(axes[i]), spacing.Cast(y.element()), c.Int("edge_order")).Cast(type));
  }
  return c.List(slopes);
}

}  // namespace

// ATen accumulates in 64 bits. In 32, a long sum such as a vocoder's phase drifts.
Expr RunningSum(const Expr& x, int64_t axis) {
  constexpr int64_t kTooShortToDrift = 128;
  const bool is_short = x.dim(axis).is_number() && x.dim(axis).number() <= kTooShortToDrift;
  const Expr wide = x.element() == kFloat32 && !is_short ? x.Cast(kFloat64) : x;
  return wide.Op(kCumSum, {x.Constant(Tensor::Scalar(x.AnyAxis(axis)))}).Cast(x.element());
}

void AddCumulative(Lowerings& table) {
  table.Add("cumprod", [](Call& c) {
    const ElementType type = c.Dtype("dtype", c["self"].is_float() ? c["self"].element() : kInt64);
    return RunningProduct(c.As("self", type), c.Int("dim"));
  });
  table.AddInFloat32("cummax cummin", RunningExtreme);
  table.Add("logcumsumexp", RunningLogSumExp);
  table.Add("vander linalg_vander", Vandermonde);
  table.AddInFloat32("trapezoid trapz cumulative_trapezoid", Trapezoids);
  table.Add("gradient", Gradient);
}

}  // namespace tenon::torch
