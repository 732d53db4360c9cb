#include <cmath>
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

// In float64, ONNX Runtime computes log(exp(x) + 1), which overflows and loses the tail.
Expr SmoothRelu(const Expr& x) {
  if (x.element() != kFloat64) return x.Op(kSoftplus);
  return x.Op(kRelu) + Log1p(Abs(x).Op(kNeg).Op(kExp));
}

Expr Softplus(Call& c) {
  const Expr x = c[0];
  const Expr scaled = x * c.Float(1, 1);
  const Expr smooth = SmoothRelu(scaled) / c.Float(1, 1);
  // Above this threshold, log(1 + e^x) rounds to x in float32.
  if (x.element() == kFloat32 && c.Float(1, 1) == 1 && c.Float(2, 20) >= 17) return smooth;
  return Where(Less(x.Like(c.Float(2, 20)), scaled), x, smooth);
}

// ONNX Runtime's is off by about 1e-7, which is all of the result from -16 down.
Expr Sigmoid(Call& c, const Expr& x) {
  if (c.FeedsOnlySums()) return x.Op(kSigmoid);
  return (x.Widened().Op(kNeg).Op(kExp) + 1).Op(kReciprocal).Cast(x.element());
}

// ONNX's Elu and Selu subtract 1 from an exponential, which cancels near 0.
Expr Elu(const Expr& x, double alpha, double scale, double input_scale) {
  return Where(Less(x.Like(0), x), x * scale, Expm1(x * input_scale) * (alpha * scale));
}

Expr PRelu(Call& c) {
  const Expr x = c[0];
  const Expr slope = c[1].type().num_elements() == 1 ? c[1].Scalar() : c[1].Trailing(x.rank() - 2);
  // ONNX Runtime's turns an infinity into NaN, as a sum with weights of both signs would.
  return c.FeedsOnlySums() ? x.Op(kPRelu, {slope}) : Where(Less(x.Like(0), x), x, x * slope);
}

Expr Dropout(Call& c) {
  Require(!c.Bool(2) || c.Float(1) == 0, "the model is in training mode; call eval() first");
  return c[0];
}

}  // namespace

Expr Gelu(const Expr& x, bool approximate) {
  if (x.opset() >= 20)
    return x.Op(kGelu, {}, {{"approximate", approximate ? "tanh" : Attribute()}});
  const Expr z = x.Widened();
  const Expr gate = approximate
                        ? ((z + z * z * z * 0.044715) * std::sqrt(2 / std::numbers::pi)).Op(kTanh)
                        : (z / std::numbers::sqrt2).Op(kErf);
  return (z * (gate + 1) * 0.5).Cast(x.element());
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
  table.Add("leaky_relu", "T.", [](Call& c) {
    const double slope = c.Float(1, 0.01);
    // A runtime may round the slope to float16, whose normal numbers these are.
    if (std::abs(slope) < 0x1p-14 || std::abs(slope) > 65504) c.ComputeInFloat32();
    return c[0].Op(kLeakyRelu, {}, {{"alpha", slope}});
  });
  table.Add("prelu", "TT", PRelu);
  table.AddInFloat32("elu", "T...", [](Call& c) {
    if (c.Float(3, 1) != 1 || !c.FeedsOnlySums()) {
      return Elu(c[0], c.Float(1, 1), c.Float(2, 1), c.Float(3, 1));
    }
    return c[0].Op(kElu, {}, {{"alpha", c.Float(1, 1)}}) * c.Float(2, 1);
  });
  table.AddInFloat32("celu", "T.", [](Call& c) {
    const double alpha = c.Float(1, 1);
    return alpha == 1 && c[0].element() == kFloat32 && c.FeedsOnlySums()
               ? c[0].Op(kElu)
               : Elu(c[0], alpha, 1, 1 / alpha);
  });
  table.AddInFloat32("selu", "T", [](Call& c) {
    constexpr double kAlpha = 1.6732632423543772;
    constexpr double kScale = 1.0507009873554805;
    return c.FeedsOnlySums() ? c[0].Op(kSelu) : Elu(c[0], kAlpha, kScale, 1);
  });
  // Back ends look for the operator in a classifier's head, and nothing there magnifies its error.
  table.Add("sigmoid", "T", [](Call& c) {
    return c.FeedsOnlySums(/*or_outputs=*/true) ? c.Real(0).Op(kSigmoid) : Sigmoid(c, c.Real(0));
  });
  table.Add("gelu", "T.", [](Call& c) { return Gelu(c[0], c.String(1) == "tanh"); });
  table.Add("silu", "T", [](Call& c) { return c[0] * Sigmoid(c, c[0]); });
  table.AddInFloat32("mish", "T", [](Call& c) {
    const Expr x = c[0];
    return x.opset() >= 18 && x.element() != kFloat64 ? x.Op(kMish) : x * SmoothRelu(x).Op(kTanh);
  });
  table.Add("hardsigmoid", "T", [](Call& c) { return HardSigmoid(c[0]); });
  table.Add("hardswish", "T", [](Call& c) {
    return c[0].opset() >= 14 ? c[0].Op(kHardSwish) : c[0] * HardSigmoid(c[0]);
  });
  table.AddInFloat32("softplus", "T..", Softplus);
  table.AddInFloat32("log_sigmoid", "T",
                     [](Call& c) { return SmoothRelu(c[0].Op(kNeg)).Op(kNeg); });
  table.AddInFloat32("threshold", "T..", [](Call& c) {
    return Where(LessOrEqual(c[0], c.As(1, c[0].element())), c.As(2, c[0].element()), c[0]);
  });
  // ONNX's Shrink turns NaN into 0.
  table.Add("hardshrink", "T.", [](Call& c) {
    return Where(LessOrEqual(Abs(c[0]), c[0].Like(c.Float(1, 0.5))), c[0].Like(0), c[0]);
  });
  table.AddInFloat32("softshrink", "T.",
                     [](Call& c) { return c[0] - Clip(c[0], -c.Float(1, 0.5), c.Float(1, 0.5)); });
  table.Add("glu", "T.", [](Call& c) {
    const Exprs halves = SplitEvenly(c[0], c.Int(1, -1), 2);
    return halves[0] * Sigmoid(c, halves[1]);
  });
  table.Add("softmax log_softmax", "T..", [](Call& c) {
    const Expr x = c.As(0, c.Dtype(2, c[0].element()));
    return Softmax(x, c.Int(1), c.name() == "softmax" ? kSoftmax : kLogSoftmax);
  });
  table.Add("dropout feature_dropout alpha_dropout feature_alpha_dropout", "T..", Dropout);
}

}  // namespace tenon::torch
