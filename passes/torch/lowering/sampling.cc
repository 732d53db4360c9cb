// Random draws. They have PyTorch's distributions, and the runtime's seed.

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// In float64, where a draw of 0 is too rare to matter, and integers of 53 bits are all reached.
Expr Draw(const Call& c, const Expr& shape, const OpName& op = kRandomUniformLike) {
  Require(!c.Has("generator"), "a generator is not supported");
  return c.Constant(Tensor::Scalar(0.0)).Fill(shape).Op(op);
}

Expr ExponentialDraw(const Call& c, const Expr& shape) {
  return (1 - Draw(c, shape)).Op(kLog).Op(kNeg);
}

// Without replacement, the categories come in the order in which clocks of those rates ring.
Expr DrawCategories(Call& c) {
  const Expr odds = c.As("self", kFloat64);
  if (!c.Bool("replacement") || c["num_samples"].integer() == 1) {
    const Expr speeds = odds / Abs(ExponentialDraw(c, odds.ShapeOf()));
    return Sorted(Where(IsZero(odds), odds, speeds), -1, c["num_samples"], true)[1];
  }
  Require(!c.Has("generator"), "a generator is not supported");
  const Shape added = odds.rank() == 1 ? Shape{0} : Shape{};
  return odds.Op(kLog)
      .Cast(kFloat32)
      .Unsqueeze(added)
      .Op(kMultinomial, {},
          {{"dtype", static_cast<int64_t>(kInt64)}, {"sample_size", c.Int("num_samples")}})
      .Squeeze(added);
}

Expr DrawIntegers(Call& c) {
  const bool is_like = c.name() == "randint_like";
  const Expr low = c.As("low", kInt64, 0);
  const Expr span = c.As("high", kInt64).Cast(kFloat64) - low.Cast(kFloat64);
  Require(span.number().value_or(0) <= 0x1p53, "its range has more than 2^53 numbers");
  const Expr draw = Draw(c, is_like ? c["self"].ShapeOf() : c.WholeList("size"));
  return ((draw * span).Cast(kInt64) + low)
      .Cast(c.Dtype("dtype", is_like ? c["self"].element() : kInt64));
}

Expr DrawNormal(Call& c) {
  const Expr mean = c.As("mean", kFloat64);
  const Expr deviation = c.As("std", kFloat64);
  const Expr shape = c.Has("size") ? c.WholeList("size") : (mean + deviation).ShapeOf();
  const ElementType type =
      c.Has("size") ? c.Dtype("dtype", kFloat32) : c[c.IsTensor("mean") ? "mean" : "std"].element();
  return (Draw(c, shape, kRandomNormalLike) * deviation + mean).Cast(type);
}

}  // namespace

void AddSampling(Lowerings& table) {
  table.Add("multinomial", DrawCategories);
  table.Add("bernoulli", [](Call& c) {
    const Expr odds = c.As(c.Has("p") ? "p" : "self", kFloat64);
    return Less(Draw(c, c["self"].ShapeOf()), odds).Cast(c["self"].element());
  });
  table.Add("randint randint_like", DrawIntegers);
  table.Add("randperm", [](Call& c) {
    return Sorted(Draw(c, c["n"].Single()), 0, {}, false)[1].Cast(c.Dtype("dtype", kInt64));
  });
  table.Add("normal", DrawNormal);
  table.Add("exponential", [](Call& c) {
    return (ExponentialDraw(c, c["self"].ShapeOf()) / c.Float("lambd")).Cast(c["self"].element());
  });
}

}  // namespace tenon::torch
