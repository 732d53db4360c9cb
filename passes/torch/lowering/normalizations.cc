// Operators that normalize a tensor.

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// `spatial` axes follow the one that the weight and the bias run along.
Expr Affine(Expr x, const Expr& weight, const Expr& bias, int64_t spatial) {
  if (weight) x = x * weight.Cast(x.element()).Trailing(spatial);
  return bias ? x + bias.Cast(x.element()).Trailing(spatial) : x;
}

Expr Standardize(const Expr& x, const Shape& axes, double epsilon) {
  const Expr centred = x.Widened() - x.Widened().Reduce(kReduceMean, axes, true);
  const Expr variance = (centred * centred).Reduce(kReduceMean, axes, true);
  return (centred / (variance + epsilon).Op(kSqrt)).Cast(x.element());
}

Expr OrFilled(const Expr& given, const Expr& x, double value, const Expr& shape) {
  return given ? given.Cast(x.element()) : x.Like(value).Fill(shape);
}

Expr Normalized(Call& c, const Expr& x) {
  const double epsilon = c.Float("eps");
  const auto weight = [&] { return OrFilled(c.Optional("weight"), x, 1, x.Size(1)); };
  const auto bias = [&] { return OrFilled(c.Optional("bias"), x, 0, x.Size(1)); };
  if (!c.Bool("training|use_input_stats")) {
    return x.Op(
        kBatchNormalization,
        {weight(), bias(), c.As("running_mean", x.element()), c.As("running_var", x.element())},
        {{"epsilon", epsilon}});
  }
  Require(!c.Has("running_mean"), "the model is in training mode; call eval() first");
  if (c.name() == "instance_norm")
    return x.Op(kInstanceNormalization, {weight(), bias()}, {{"epsilon", epsilon}});
  Shape axes = Sequential(x.rank());
  std::erase(axes, 1);
  return Affine(Standardize(x, axes, epsilon), c.Optional("weight"), c.Optional("bias"),
                x.rank() - 2);
}

Expr RmsNorm(Call& c) {
  const Expr x = c["input"].element() == kFloat64 ? c["input"] : c.As("input", kFloat32);
  const int64_t count = c.WholeList("normalized_shape").static_size(0);
  const double epsilon = c.Float("eps", x.element() == kFloat64 ? 0x1p-52 : 0x1p-23);
  const Expr root =
      ((x * x).Reduce(kReduceMean, Sequential(count, -count), true) + epsilon).Op(kSqrt);
  return Affine(x / root, c.Optional("weight"), {}, 0).Cast(c["input"].element());
}

Expr WeightNorm(Call& c) {
  const Expr v = c["v"];
  Shape axes = Sequential(v.rank());
  if (c.Int("dim") != -1) std::erase(axes, v.Axis(c.Int("dim")));
  return v * (c["g"] / (axes.empty() ? v.Op(kAbs) : v.Reduce(kReduceL2, axes, true)));
}

}  // namespace

// Beside half floats the parameters may be float32, and then too large or too fine to round.
Expr BatchOrInstanceNorm(Call& c) {
  return Normalized(c, c.As("input",
                            c.Promoted({"input", "weight", "bias", "running_mean", "running_var"})))
      .Cast(c["input"].element());
}

Expr GroupNorm(const Expr& x, int64_t count, const Expr& weight, const Expr& bias, double epsilon) {
  const Expr groups = x.Ints({count});
  // In an empty tensor, nothing would determine a -1.
  const Expr each = x.may_be_empty() ? x.Count(Sequential(x.rank() - 1, 1)) / groups : x.Ints({-1});
  const Expr grouped = x.Op(kReshape, {Concat({x.Ints({0}), groups, each})});
  const Expr normal =
      grouped.Op(kInstanceNormalization, {x.Like(1).Fill(groups), x.Like(0).Fill(groups)},
                 {{"epsilon", epsilon}});
  return Affine(normal.Reshape(x.Sizes()).Known(x.type()), weight, bias, x.rank() - 2);
}

Expr LayerNorm(const Expr& x, int64_t axes, const Expr& weight, const Expr& bias, double epsilon) {
  if (x.opset() < 17)
    return Affine(Standardize(x, Sequential(axes, -axes), epsilon), weight, bias, 0);
  Exprs sizes;
  for (int64_t axis = -axes; axis < 0; ++axis) sizes.push_back(x.Size(axis));
  return x.Op(kLayerNormalization,
              {OrFilled(weight, x, 1, Concat(sizes)), bias ? bias.Cast(x.element()) : bias},
              {{"axis", -axes}, {"epsilon", epsilon}});
}

void AddNormalizations(Lowerings& table) {
  table.Add("batch_norm instance_norm", BatchOrInstanceNorm);
  table.Add("layer_norm", [](Call& c) {
    return LayerNorm(c["input"], c.WholeList("normalized_shape").static_size(0),
                     c.Optional("weight"), c.Optional("bias"), c.Float("eps"));
  });
  table.Add("group_norm", [](Call& c) {
    return GroupNorm(c["input"], c.Int("num_groups"), c.Optional("weight"), c.Optional("bias"),
                     c.Float("eps"));
  });
  table.Add("rms_norm", RmsNorm);
  table.AddInFloat32("_weight_norm", WeightNorm);
}

}  // namespace tenon::torch
