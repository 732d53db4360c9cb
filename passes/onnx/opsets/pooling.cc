// The windows of MaxPool, AveragePool and LpPool. They gained ceil_mode, dilations, and two words
// on the last window: what overhangs the padding is not counted (opset 19 in ONNX Runtime), and a
// window that starts in the padding is dropped (opset 22 in the standard, always in the runtime).

#include <algorithm>

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

struct PoolWindow {
  explicit PoolWindow(Change& c)
      : kernel(c.IntsOr("kernel_shape", {})),
        rank(std::ssize(kernel)),
        strides(c.IntsOr("strides", Shape(rank, 1))),
        dilations(c.IntsOr("dilations", Shape(rank, 1))),
        pads(c.IntsOr("pads", Shape(2 * rank))),
        wider(pads),
        is_same(c.StringOr("auto_pad", "").starts_with("SAME")) {
    if (!c.Flag("ceil_mode") || is_same) return;
    for (int64_t i = 0; i < rank; ++i) {
      const int64_t stride = strides.at(i);
      const int64_t extent = (kernel[i] - 1) * dilations.at(i) + 1;
      const int64_t end = pads.at(rank + i);
      const Dim over = Mod(extent - c[0].dim(i + 2) - pads[i] - end, stride);
      const int64_t rounded_up = end + (over.is_number() ? over.number() : stride - 1);
      may_drop |= rounded_up >= extent;
      if (rounded_up < extent) {
        wider[rank + i] = rounded_up;
      } else if (!over.is_number()) {
        wider[rank + i] = std::max(end, extent - 1);
      }
    }
  }

  bool is_dilated() const { return dilations != Shape(rank, 1); }
  // For a Pad of the whole tensor.
  Shape AllAxes(Shape spatial) const {
    spatial.insert(spatial.begin() + rank, 2, 0);
    spatial.insert(spatial.begin(), 2, 0);
    return spatial;
  }
  Shape Overhang() const {
    Shape overhang(2 * rank);
    std::ranges::transform(wider, pads, overhang.begin(), std::minus());
    return overhang;
  }

  Shape kernel;
  int64_t rank;
  Shape strides;
  Shape dilations;
  Shape pads;
  // With these pads, rounding down gives the windows that the node has.
  Shape wider;
  bool is_same;
  bool may_drop = false;
};

// A Conv with a kernel of ones, on each channel alone.
Expr SumOfWindows(const Expr& x, const PoolWindow& window, const Shape& pads) {
  Site& site = x.site();
  const Expr ones = x.Like(1).Expand({site.Ints({1, 1}), site.Ints(window.kernel)});
  const Expr planes =
      x.Reshape({x.Size(0) * x.Size(1), site.Ints({1}), x.Sizes(2, 2 + window.rank)});
  const Expr sums =
      planes.Op(kConv, {ones},
                {{"strides", window.strides}, {"dilations", window.dilations}, {"pads", pads}});
  return sums.Reshape({x.Sizes(0, 2), sums.Sizes(2)});
}

Expr DilatedPool(Change& c, const PoolWindow& window) {
  if (c.Is(kMaxPool)) Refuse("its dilations came with opset 10");
  if (window.is_same) Refuse("runtimes disagree on the automatic padding of a dilated pool");
  const Expr x = c[0].Is(kFloat64) ? c[0] : c[0].Cast(kFloat32);
  if (c.Is(kLpPool)) {
    const auto p = static_cast<double>(c.IntOr("p", 2));
    const Expr sums = SumOfWindows(x.Op(kAbs).Op(kPow, {x.Like(p)}), window, window.wider);
    return sums.Op(kPow, {x.Like(1 / p)}).CastLike(c[0]);
  }
  const bool counts_pads = c.Flag("count_include_pad");
  Expr sizes = x.Sizes(2, 2 + window.rank);
  if (counts_pads) {
    sizes = sizes + c.Ints(window.pads).View({2, -1}).Reduce(kReduceSum, {0}, false);
  }
  const Expr counts = SumOfWindows(x.Like(1).Expand({c.Ints({1, 1}), sizes}), window,
                                   counts_pads ? window.Overhang() : window.wider);
  return (SumOfWindows(x, window, window.wider) / counts).CastLike(c[0]);
}

// The same windows without ceil_mode.
Exprs RoundingDown(Change& c, const PoolWindow& window, bool keeps_dilations) {
  Expr x = c[0];
  Shape pads = window.wider;
  Attribute counts_pads =
      c.Has("count_include_pad") ? c.IntOr("count_include_pad", 0) : Attribute();
  bool fits = true;
  for (int64_t i = 0; i < window.rank; ++i) fits &= pads[window.rank + i] < window.kernel[i];
  if (!fits && window.is_dilated()) {
    // ONNX Runtime wants pads smaller than the kernel, however dilated that is.
    if (!c.Is(kMaxPool)) return {DilatedPool(c, window)};
    if (c.IsUsed(1)) Refuse("its indices would count padding");
    const double least = x.Is(kInt8) ? -128 : x.Is(kUInt8) ? 0 : -kInfinite;
    x = x.Op(kPad, {c.Ints(window.AllAxes(pads)), x.Like(least)});
    pads = Shape(pads.size());
  } else if (c.Flag("count_include_pad") && VersionOf(c.node()) >= 19 && pads != window.pads) {
    if (window.pads != Shape(pads.size())) x = x.Op(kPad, {c.Ints(window.AllAxes(window.pads))});
    pads = window.Overhang();
    counts_pads = {};
  }
  return c.Rebuild({x}, {{"ceil_mode", {}},
                         {"auto_pad", {}},
                         {"pads", pads},
                         {"count_include_pad", counts_pads},
                         {"dilations", keeps_dilations ? window.dilations : Attribute()}});
}

// From opset 19 on, ONNX Runtime 1.24 takes entry 2 * i + 1 of `pads` for the end of axis i when it
// counts padding. Zeros that are really there count in every runtime.
Exprs CountedPadsAsZeros(Change& c, const PoolWindow& window) {
  const int64_t rank = window.rank;
  Shape pads = window.wider;
  Expr operand = c.Ints(window.AllAxes(pads));
  bool is_misread = false;
  if (window.is_same) {
    const Expr sizes = c[0].Sizes(2, 2 + rank);
    const Expr strides = c.Ints(window.strides);
    const Expr total = Max(c.Ints(window.kernel) - 1 - (sizes - 1) % strides, 0);
    const Expr before = (c.StringOr("auto_pad", "") == "SAME_UPPER" ? total : total + 1) / 2;
    operand = Concat({c.Ints({0, 0}), before, c.Ints({0, 0}), total - before});
    const std::optional<Shape> known = Concat({before, total - before}).ints();
    is_misread = !known && rank > 1;
    pads = known.value_or(pads);
  }
  for (int64_t i = 0; i < rank; ++i) is_misread |= pads[2 * i + 1] < pads[rank + i];
  if (!is_misread) return window.wider != window.pads ? RoundingDown(c, window, false) : Exprs();
  return c.Rebuild({c[0].Op(kPad, {operand})}, {{"auto_pad", {}}, {"ceil_mode", {}}, {"pads", {}}});
}

Exprs PoolWindowChange(Change& c) {
  if (c.step() == 8) {
    if (c.IsUsed(1)) Refuse("its indices came with opset 8");
    if (c.node().num_outputs() == 1) return c.Without({"storage_order"});
    return c.RebuildAs(kMaxPool, {c[0]}, {{"storage_order", {}}});
  }
  const PoolWindow window(c);
  if (c.step() == 22)
    return window.may_drop ? RoundingDown(c, window, window.is_dilated()) : Exprs();
  if (window.is_dilated()) return {DilatedPool(c, window)};
  const bool overhangs = window.wider != window.pads;
  if (c.is_up()) return c.Flag("count_include_pad") ? CountedPadsAsZeros(c, window) : Exprs();
  if (c.step() == 19) {
    if (overhangs && c.Flag("count_include_pad")) return RoundingDown(c, window, false);
    return c.Without({"dilations"});
  }
  return overhangs ? RoundingDown(c, window, false) : c.Without({"ceil_mode", "dilations"});
}

}  // namespace

void AddPoolingRules(RuleSet& rules) { AddRule(rules, "pool-window", PoolWindowChange); }

}  // namespace tenon::onnx::opsets
