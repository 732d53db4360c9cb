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
  const Expr x = c["self"];
  const Expr scaled = x * c.Float("beta");
  const Expr smooth = SmoothRelu(scaled) / c.Float("beta");
  // Above this threshold, log(1 + e^x) rounds to x in float32.
  if (x.element() == kFloat32 && c.Float("beta") == 1 && c.Float("threshold") >= 17) return smooth;
  return Where(Less(x.Like(c.Float("threshold")), scaled), x, smooth);
}

// ONNX Runtime's is off by about 1e-7, which is all of the result from -16 down.
Expr Sigmoid(Call& c, const Expr& x) {
  if (FeedsOnlySums(c)) return x.Op(kSigmoid);
  return (x.Widened().Op(kNeg).Op(kExp) + 1).Op(kReciprocal).Cast(x.element());
}

// ONNX's Elu and Selu subtract 1 from an exponential, which cancels near 0.
Expr Elu(const Expr& x, double alpha, double scale, double input_scale) {
  return Where(Less(x.Like(0), x), x * scale, Expm1(x * input_scale) * (alpha * scale));
}

Expr PRelu(Call& c) {
  const Expr x = c["self"];
  const Expr slope = c["weight"].type().num_elements() == 1 ? c["weight"].Scalar()
                                                            : c["weight"].Trailing(x.rank() - 2);
  // ONNX Runtime's turns an infinity into NaN, as a sum with weights of both signs would.
  return FeedsOnlySums(c) ? x.Op(kPRelu, {slope}) : Where(Less(x.Like(0), x), x, x * slope);
}

Expr Dropout(Call& c) {
  Require(!c.Bool("train") || c.Float("p") == 0,
          "the model is in training mode; call eval() first");
  return c["input"];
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
  // ONNX Runtime takes this logarithm in float32, and loses a NaN in it.
  if (op == kLogSoftmax && x.element() == kFloat64) {
    const Expr shifted = x - x.Reduce(kReduceMax, {axis}, true);
    return shifted - shifted.Op(kExp).Reduce(kReduceSum, {axis}, true).Op(kLog);
  }
  if (x.opset() >= 13 || axis == -1) return x.Op(op, {}, {{"axis", x.AnyAxis(axis)}});
  return x.SwapAxes(axis, -1).Op(op, {}, {{"axis", x.rank() - 1}}).SwapAxes(axis, -1);
}

void AddActivations(Lowerings& table) {
  table.Add("relu", [](Call& c) {
    return c["self"].is_float() ? c["self"].Op(kRelu) : Maximum(c["self"], c["self"].Like(0));
  });
  table.Add("relu6", [](Call& c) { return Clip(c["self"], 0, 6); });
  table.Add("hardtanh",
            [](Call& c) { return Clip(c["self"], c.Float("min_val"), c.Float("max_val")); });
  table.Add("leaky_relu", [](Call& c) {
    const double slope = c.Float("negative_slope");
    // A runtime may round the slope to float16, whose normal numbers these are.
    if (std::abs(slope) < 0x1p-14 || std::abs(slope) > 65504) c.ComputeInFloat32();
    return c["self"].Op(kLeakyRelu, {}, {{"alpha", slope}});
  });
  table.Add("prelu", PRelu);
  table.AddInFloat32("elu", [](Call& c) {
    if (c.Float("input_scale") != 1 || !FeedsOnlySums(c)) {
      return Elu(c["self"], c.Float("alpha"), c.Float("scale"), c.Float("input_scale"));
    }
    return c["self"].Op(kElu, {}, {{"alpha", c.Float("alpha")}}) * c.Float("scale");
  });
  table.AddInFloat32("celu", [](Call& c) {
    const double alpha = c.Float("alpha");
    return alpha == 1 && c["self"].element() == kFloat32 && FeedsOnlySums(c)
               ? c["self"].Op(kElu)
               : Elu(c["self"], alpha, 1, 1 / alpha);
  });
  table.AddInFloat32("selu", [](Call& c) {
    constexpr double kAlpha = 1.6732632423543772;
    constexpr double kScale = 1.0507009873554805;
    return FeedsOnlySums(c) ? c["self"].Op(kSelu) : Elu(c["self"], kAlpha, kScale, 1);
  });
  // Back ends look for the operator in a classifier's head, and nothing there magnifies its error.
  table.Add("sigmoid", [](Call& c) {
    return FeedsOnlySums(c, /*or_outputs=*/true) ? c.Real("self").Op(kSigmoid)
                                                 : Sigmoid(c, c.Real("self"));
  });
  table.Add("gelu", [](Call& c) { return Gelu(c["self"], c.String("approximate") == "tanh"); });
  table.Add("silu", [](Call& c) { return c["self"] * Sigmoid(c, c["self"]); });
  table.AddInFloat32("mish", [](Call& c) {
    const Expr x = c["self"];
    return x.opset() >= 18 && x.element() != kFloat64 ? x.Op(kMish) : x * SmoothRelu(x).Op(kTanh);
  });
  table.Add("hardsigmoid", [](Call& c) { return HardSigmoid(c["self"]); });
  table.Add("hardswish", [](Call& c) {
    return c["self"].opset() >= 14 ? c["self"].Op(kHardSwish) : c["self"] * HardSigmoid(c["self"]);
  });
  table.AddInFloat32("softplus", Softplus);
  table.AddInFloat32("log_sigmoid",
                     [](Call& c) { return SmoothRelu(c["self"].Op(kNeg)).Op(kNeg); });
  table.AddInFloat32("threshold", [](Call& c) {
    return Where(LessOrEqual(c["self"], c.As("threshold", c["self"].element())),
                 c.As("value", c["self"].element()), c["self"]);
  });
  // ONNX's Shrink turns NaN into 0.
  table.Add("hardshrink", [](Call& c) {
    return Where(LessOrEqual(Abs(c["self"]), c["self"].Like(c.Float("lambd"))), c["self"].Like(0),
                 c["self"]);
  });
  table.AddInFloat32("softshrink", [](Call& c) {
    return c["self"] - Clip(c["self"], -c.Float("lambd"), c.Float("lambd"));
  });
  table.Add("glu", [](Call& c) {
    const Exprs halves = SplitEvenly(c["self"], c.Int("dim"), 2);
    return halves[0] * Sigmoid(c, halves[1]);
  });
  table.Add("softmax log_softmax", [](Call& c) {
    const Expr x = c.As("self", c.Dtype("dtype", c["self"].element()));
    return Softmax(x, c.Int("dim"), c.name() == "softmax" ? kSoftmax : kLogSoftmax);
  });
  table.Add("dropout feature_dropout alpha_dropout feature_alpha_dropout", Dropout).Random();
}

}  // namespace tenon::torch
