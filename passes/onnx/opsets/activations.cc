// Activations, and the axis of Softmax.

#include <cmath>
#include <numbers>

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

Exprs ActivationParts(Change& c) {
  const Expr x = c[0];
  const double alpha = c.FloatOr("alpha", 1);
  if (c.Is(kMish) && x.Is(kFloat64)) {
    // ONNX Runtime has no Softplus for it. tanh(log(1 + e)) = 1 / (1 + 2 / (e * (e + 2)))
    const Expr e = x.Op(kExp);
    return {x / (x.Like(2) / (e * (e + 2)) + 1)};
  }
  if (c.Is(kMish)) return {x * x.Op(kSoftplus).Op(kTanh)};
  if (c.Is(kHardSwish)) return {x * x.Op(kHardSigmoid, {}, {{"alpha", 1.0 / 6}, {"beta", 0.5}})};
  if (c.Is(kSwish)) return {x * (alpha == 1 ? x : x * alpha).Op(kSigmoid)};
  if (c.Is(kThresholdedRelu)) return {Where(x > alpha, x, x.Like(0))};
  // Celu
  if (alpha == 1) return {x.Op(kElu)};
  return {x.Op(kRelu) + Min(((x / alpha).Op(kExp) - 1) * alpha, 0)};
}

// In the order that exporters write, which back ends recognize.
Exprs GeluParts(Change& c) {
  const Expr x = c[0];
  const Expr curve = c.StringOr("approximate", "none") == "tanh"
                         ? ((x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi)).Op(kTanh)
                         : (x / std::numbers::sqrt2).Op(kErf);
  return {x * (curve + 1) * 0.5};
}

// Before opset 13 Softmax works on all axes from `axis` on, and since then on that one alone.
bool IsLastThatCounts(const Expr& x, int64_t axis) {
  if (!x.has_rank()) return axis == -1;
  for (int64_t later = x.Axis(axis) + 1; later < x.rank(); ++later) {
    if (x.dim(later) != 1) return false;
  }
  return true;
}

Exprs SoftmaxOneAxis(Change& c) {
  const Expr x = c[0];
  const int64_t axis = c.IntOr("axis", 1);
  if (IsLastThatCounts(x, axis)) return c.Has("axis") ? Exprs() : c.Rebuild({x}, {{"axis", axis}});
  const Expr rows = x.Op(kFlatten, {}, {{"axis", axis}});
  return {c.Rebuild({rows}, {{"axis", 1}})[0].Reshape({x.Sizes()})};
}

Exprs SoftmaxLastAxis(Change& c) {
  const Expr x = c[0];
  const int64_t axis = c.IntOr("axis", -1);
  if (IsLastThatCounts(x, axis)) return c.Has("axis") ? Exprs() : c.Rebuild({x}, {{"axis", axis}});
  if (!x.has_rank() && !c.Is(kHardmax)) {
    const Expr shifted = x - x.Reduce(kReduceMax, {axis});
    const Expr powers = shifted.Op(kExp);
    const Expr sum = powers.Reduce(kReduceSum, {axis});
    return {c.Is(kSoftmax) ? powers / sum : shifted - sum.Op(kLog)};
  }
  Shape swap = Span(0, x.rank());
  std::swap(swap[x.Axis(axis)], swap.back());
  return {c.Rebuild({x.Transpose(swap)}, {{"axis", x.rank() - 1}})[0].Transpose(swap)};
}

}  // namespace

void AddActivationRules(RuleSet& rules) {
  AddRule(rules, "activation-parts", ActivationParts);
  AddRule(rules, "gelu-parts", GeluParts);
  AddRule(rules, "softmax-one-axis", SoftmaxOneAxis);
  AddRule(rules, "softmax-last-axis", SoftmaxLastAxis);
}

}  // namespace tenon::onnx::opsets
