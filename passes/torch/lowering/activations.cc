#include <numbers>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

Expr Clip(const Expr& x, double low, double high) {
  if (!x.is_float()) return Minimum(Maximum(x, x.Like(low)), x.Like(high));
  return x.Op(kClip, {x.Like(low), x.Like(high)});
}

Expr HardSigmoid(const Expr& x) {
  return x.Op(kHardSigmoid, {}, {{"alpha", 1.0 / 6}, {"beta", 0.5}});
}

Expr Softplus(Call& c) {
  const Expr scaled = c[0] * c.Float(1, 1);
  return Where(Less(scaled.Like(c.Float(2, 20)), scaled), c[0],
               scaled.Op(kSoftplus) / c.Float(1, 1));
}

Expr PRelu(Call& c) {
  const Expr x = c[0];
  const Expr slope = c[1];
  if (slope.type().num_elements() == 1) return x.Op(kPRelu, {slope.Scalar()});
  return x.Op(kPRelu, {slope.Trailing(x.rank() - 2)});
}

Expr Dropout(Call& c) {
  Require(!c.Bool(2) || c.Float(1) == 0, "the model is in training mode; call eval() first");
  return c[0];
}

}  // namespace

Expr Gelu(const Expr& x, bool approximate) {
  if (x.opset() >= 20)
    return x.Op(kGelu, {}, {{"approximate", approximate ? "tanh" : Attribute()}});
  const Expr gate = approximate
                        ? ((x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi)).Op(kTanh)
                        : (x / std::numbers::sqrt2).Op(kErf);
  return x * (gate + 1) * 0.5;
}

// Before opset 13, the operator flattens all axes from `axis` on.
Expr Softmax(const Expr& x, int64_t axis, const OpName& op) {
  if (x.has_rank() && x.rank() == 0) return Softmax(x.Single(), 0, op).Scalar();
  if (x.opset() >= 13 || axis == -1) return x.Op(op, {}, {{"axis", x.AnyAxis(axis)}});
  return x.SwapAxes(axis, -1).Op(op, {}, {{"axis", x.rank() - 1}}).SwapAxes(axis, -1);
}

void AddActivations(Lowerings& table) {
  table.Add("relu", "T",
            [](Call& c) { return c[0].is_float() ? c[0].Op(kRelu) : Maximum(c[0], c[0].Like(0)); });
  table.Add("relu6", "T", [](Call& c) { return Clip(c[0], 0, 6); });
  table.Add("hardtanh", "T..", [](Call& c) { return Clip(c[0], c.Float(1, -1), c.Float(2, 1)); });
  table.Add("leaky_relu", "T.",
            [](Call& c) { return c[0].Op(kLeakyRelu, {}, {{"alpha", c.Float(1, 0.01)}}); });
  table.Add("prelu", "TT", PRelu);
  table.Add("elu", "T...", [](Call& c) {
    Require(c.Float(3, 1) == 1, "an input scale is not supported");
    return c[0].Op(kElu, {}, {{"alpha", c.Float(1, 1)}}) * c.Float(2, 1);
  });
  table.Add("celu", "T.", [](Call& c) { return (c[0] / c.Float(1, 1)).Op(kElu) * c.Float(1, 1); });
  table.Add("selu", "T", [](Call& c) { return c[0].Op(kSelu); });
  table.Add("gelu", "T.", [](Call& c) { return Gelu(c[0], c.String(1) == "tanh"); });
  table.Add("silu", "T", [](Call& c) { return c[0] * c[0].Op(kSigmoid); });
  table.Add("mish", "T", [](Call& c) {
    return c[0].opset() >= 18 ? c[0].Op(kMish) : c[0] * c[0].Op(kSoftplus).Op(kTanh);
  });
  table.Add("hardsigmoid", "T", [](Call& c) { return HardSigmoid(c[0]); });
  table.Add("hardswish", "T", [](Call& c) {
    return c[0].opset() >= 14 ? c[0].Op(kHardSwish) : c[0] * HardSigmoid(c[0]);
  });
  table.Add("softplus", "T..", Softplus);
  table.Add("log_sigmoid", "T", [](Call& c) { return c[0].Op(kNeg).Op(kSoftplus).Op(kNeg); });
  table.Add("threshold", "T..", [](Call& c) {
    return Where(LessOrEqual(c[0], c.As(1, c[0].element())), c.As(2, c[0].element()), c[0]);
  });
  table.Add("hardshrink softshrink", "T.", [](Call& c) {
    const double limit = c.Float(1, 0.5);
    return c[0].Op(kShrink, {},
                   {{"lambd", limit}, {"bias", c.name() == "softshrink" ? limit : 0.0}});
  });
  table.Add("glu", "T.", [](Call& c) {
    const Exprs halves = SplitEvenly(c[0], c.Int(1, -1), 2);
    return halves[0] * halves[1].Op(kSigmoid);
  });
  table.Add("softmax log_softmax", "T..", [](Call& c) {
    const Expr x = c.As(0, c.Dtype(2, c[0].element()));
    return Softmax(x, c.Int(1), c.name() == "softmax" ? kSoftmax : kLogSoftmax);
  });
  table.Add("dropout feature_dropout alpha_dropout feature_alpha_dropout", "T..", Dropout);
}

}  // namespace tenon::torch
