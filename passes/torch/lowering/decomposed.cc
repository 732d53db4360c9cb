// The internal operators that `run_decompositions()` leaves in place of the public ones.

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// The mean along the axes, and the reciprocal of the deviation.
Exprs Moments(const Expr& x, const Shape& axes, double epsilon, bool keep) {
  const Expr wide = x.Widened();
  const Expr mean = wide.Reduce(kReduceMean, axes, true);
  const Expr centred = wide - mean;
  const Expr variance = (centred * centred).Reduce(kReduceMean, axes, keep);
  return {keep ? mean : mean.Squeeze(axes), (variance + epsilon).Op(kSqrt).Op(kReciprocal)};
}

// A normalization's result, and its moments if they are read.
template <class Compute>
Exprs WithMoments(const Call& c, const Expr& result, const Compute& moments) {
  Exprs results = {result};
  if (!c.IsUsed(1) && !c.IsUsed(2)) return results;
  for (const Expr& moment : moments()) {
    const ElementType type =
        c.node().output(std::min(results.size(), c.node().num_outputs() - 1)).type().element_type();
    results.push_back(moment.Cast(type != kUnknown ? type : result.element()));
  }
  return results;
}

Exprs NativeLayerNorm(Call& c) {
  const Expr x = c["input"];
  const int64_t axes = c.WholeList("normalized_shape").static_size(0);
  const double epsilon = c.Float("eps");
  return WithMoments(c, LayerNorm(x, axes, c.Optional("weight"), c.Optional("bias"), epsilon),
                     [&] { return Moments(x, Sequential(axes, -axes), epsilon, true); });
}

Exprs NativeGroupNorm(Call& c) {
  const Expr x = c["input"];
  const double epsilon = c.Float("eps");
  const Expr result =
      GroupNorm(x, c.Int("group"), c.Optional("weight"), c.Optional("bias"), epsilon);
  return WithMoments(c, result, [&] {
    const Expr each = c["C"] * c["HxW"] / c["group"];
    const Expr grouped = x.Reshape({c["N"].Single(), c["group"].Single(), each.Single()});
    return Moments(grouped, {2}, epsilon, false);
  });
}

Exprs NativeBatchNorm(Call& c) {
  const Expr result = BatchOrInstanceNorm(c);
  return WithMoments(c, result, [&] {
    // Outside training they are empty.
    if (!c.Bool("training")) return Exprs(2, c.Constant(Tensor::Vector<float>({})));
    Shape axes = Sequential(c["input"].rank());
    std::erase(axes, 1);
    return Moments(c["input"], axes, c.Float("eps"), false);
  });
}

Expr InternalSoftmax(Call& c) {
  const Expr x = c.Bool("half_to_float") ? c["self"].Widened() : c["self"];
  return Softmax(x, c.Int("dim"), c.name() == "_softmax" ? kSoftmax : kLogSoftmax);
}

// It gives zeros where all of a row is masked.
Expr SafeSoftmax(Call& c) {
  const Expr x = c.As("self", c.Dtype("dtype", c["self"].element()));
  const Expr is_masked = Equal(Extreme(x, true, {x.Axis(c.Int("dim"))}, true), x.Like(-kInfinity));
  return Where(is_masked, x.Like(0), Softmax(x, c.Int("dim")));
}

}  // namespace

void AddDecomposed(Lowerings& table) {
  table.Add("_to_copy",
            [](Call& c) { return c.As("self", c.Dtype("dtype", c["self"].element())); });
  table.Add("_softmax _log_softmax", InternalSoftmax);
  table.Add("_safe_softmax", SafeSoftmax);
  table.Add("native_layer_norm", NativeLayerNorm);
  table.Add("native_group_norm", NativeGroupNorm);
  table.Add("native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training",
            NativeBatchNorm);
  table.Add("native_dropout", [](Call& c) {
    Require(!c.Bool("train", true) || c.Float("p") == 0,
            "the model is in training mode; call eval() first");
    return Exprs{c["input"], c.Constant(Tensor::Scalar(true)).Fill(c["input"].ShapeOf())};
  });
  table.Add("empty_strided empty_permuted", [](Call& c) {
    const Tensor zero = Tensor::FromInts(c.Dtype("dtype", kFloat32), {}, Shape{0});
    return c.Constant(zero).Fill(c.WholeList("size"));
  });
}

}  // namespace tenon::torch
