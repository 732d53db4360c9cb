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

// Both are op(input, weight, bias, mean, variance, uses_input_statistics, momentum, epsilon, ...).
Expr Normalized(Call& c, const Expr& x) {
  const double epsilon = c.Float(7);
  const auto weight = [&] { return OrFilled(c.Optional(1), x, 1, x.Size(1)); };
  const auto bias = [&] { return OrFilled(c.Optional(2), x, 0, x.Size(1)); };
  if (!c.Bool(5)) {
    return x.Op(kBatchNormalization, {weight(), bias(), c.As(3, x.element()), c.As(4, x.element())},
                {{"epsilon", epsilon}});
  }
  Require(!c.Has(3), "the model is in training mode; call eval() first");
  if (c.name() == "instance_norm")
    return x.Op(kInstanceNormalization, {weight(), bias()}, {{"epsilon", epsilon}});
  Shape axes = Sequential(x.rank());
  std::erase(axes, 1);
  return Affine(Standardize(x, axes, epsilon), c.Optional(1), c.Optional(2), x.rank() - 2);
}

// Beside half floats the parameters may be float32, and then too large or too fine to round.
Expr BatchOrInstanceNorm(Call& c) {
  return Normalized(c, c.As(0, c.Promoted({0, 1, 2, 3, 4}))).Cast(c[0].element());
}

Expr GroupNorm(Call& c) {
  const Expr x = c[0];
  const Expr groups = x.Ints({c.Int(1)});
  // In an empty tensor, nothing would determine a -1.
  const Expr each = x.may_be_empty() ? x.Count(Sequential(x.rank() - 1, 1)) / groups : x.Ints({-1});
  const Expr grouped = x.Op(kReshape, {Concat({x.Ints({0}), groups, each})});
  const Expr normal =
      grouped.Op(kInstanceNormalization, {x.Like(1).Fill(groups), x.Like(0).Fill(groups)},
                 {{"epsilon", c.Float(4, 1e-5)}});
  return Affine(normal.Reshape(x.Sizes()).Known(x.type()), c.Optional(2), c.Optional(3),
                x.rank() - 2);
}

Expr RmsNorm(Call& c) {
  const Expr x = c[0].element() == kFloat64 ? c[0] : c.As(0, kFloat32);
  const int64_t count = c.WholeList(1).static_size(0);
  const double epsilon = c.Float(3, x.element() == kFloat64 ? 0x1p-52 : 0x1p-23);
  const Expr root =
      ((x * x).Reduce(kReduceMean, Sequential(count, -count), true) + epsilon).Op(kSqrt);
  return Affine(x / root, c.Optional(2), {}, 0).Cast(c[0].element());
}

Expr WeightNorm(Call& c) {
  const Expr v = c[0];
  Shape axes = Sequential(v.rank());
  if (c.Int(2, 0) != -1) std::erase(axes, v.Axis(c.Int(2, 0)));
  return v * (c[1] / (axes.empty() ? v.Op(kAbs) : v.Reduce(kReduceL2, axes, true)));
}

}  // namespace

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
  table.Add("batch_norm instance_norm", "TTTTT....", BatchOrInstanceNorm);
  table.Add("layer_norm", "T.TT..", [](Call& c) {
    return LayerNorm(c[0], c.WholeList(1).static_size(0), c.Optional(2), c.Optional(3),
                     c.Float(4, 1e-5));
  });
  table.Add("group_norm", "T.TT..", GroupNorm);
  table.Add("rms_norm", "T.T.", RmsNorm);
  table.AddInFloat32("_weight_norm", "TT.", WeightNorm);
}

}  // namespace tenon::torch
