// Normalizations. A variance is always the mean of squared distances from the mean.

#include <algorithm>

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

// What statistics are computed in. Runtimes do not narrow a float64 for them.
Expr Stashed(Change& c, const Expr& x) {
  const ElementType stash = c.TypeOr("stash_type", kFloat32);
  return x.Is(kFloat64) ? x : x.Cast(stash == kFloat64 ? kFloat64 : kFloat32);
}

Expr MeanSquare(const Expr& x, const Shape& axes) {
  return x.Op(kPow, {x.Like(2)}).Reduce(kReduceMean, axes);
}

Expr RootWithEpsilon(Change& c, const Expr& variance) {
  return (variance + c.FloatOr("epsilon", 1e-5F)).Op(kSqrt);
}

// The axes from `axis` on.
Shape NormalizedAxes(Change& c) {
  const int64_t axis = c.IntOr("axis", -1);
  return axis < 0 ? Span(axis, 0) : Span(axis - c[0].rank(), 0);
}

Exprs LayerNormParts(Change& c) {
  const Shape axes = NormalizedAxes(c);
  const Expr x = Stashed(c, c[0]);
  const Expr mean = x.Reduce(kReduceMean, axes);
  const Expr centered = x - mean;
  const Expr deviation = RootWithEpsilon(c, MeanSquare(centered, axes));
  const Expr scaled = (centered / deviation).CastLike(c[1]) * c[1];
  const ElementType stash = c.TypeOr("stash_type", kFloat32);
  const auto statistic = [&](Expr reduced) {
    // Without a rank the axes count from the back, which ONNX Runtime ignores in an empty tensor.
    for (const int64_t axis : x.has_rank() ? Shape() : axes) reduced = reduced.Slice(axis, 0, 1);
    return reduced.Cast(stash);
  };
  return {c[2] ? scaled + c[2] : scaled, c.IsUsed(1) ? statistic(mean) : Expr(),
          c.IsUsed(2) ? statistic(deviation.Op(kReciprocal)) : Expr()};
}

Exprs RmsNormParts(Change& c) {
  const Expr x = Stashed(c, c[0]);
  return {(x / RootWithEpsilon(c, MeanSquare(x, NormalizedAxes(c)))).CastLike(c[1]) * c[1]};
}

// Runtimes run GroupNormalization by its definition, which takes weights of any rank.
Expr AsVector(const Expr& weights) {
  return weights.has_rank() && weights.rank() == 1 ? weights : weights.View({-1});
}

int64_t CountGroups(const Change& c) {
  const int64_t groups = c.IntOr("num_groups", 1);
  if (groups < 1) Refuse("it has no group");
  return groups;
}

// Before opset 21 its weights are per group, and since then per channel.
Exprs GroupNormParts(Change& c) {
  const int64_t groups = CountGroups(c);
  const Expr x = c[0];
  const Expr batch = x.Size(0);
  const Expr pixels = x.Sizes(2).Product();
  const bool is_plain = x.is_never_empty();
  const Expr grouped = Stashed(
      c, is_plain ? x.View({0, groups, -1})
                  : x.Reshape({batch, c.Ints({groups}), x.Size(1) / c.Int(groups) * pixels}));
  Expr normal;
  if (grouped.Is(kFloat32)) {
    const auto filled = [&](double value) {
      return grouped.Like(value).Expand({c.Ints({groups})});
    };
    normal = grouped.Op(kInstanceNormalization, {filled(1), filled(0)},
                        {{"epsilon", c.FloatOr("epsilon", 1e-5F)}});
  } else {
    const Expr centered = grouped - grouped.Reduce(kReduceMean, {2});
    normal = centered / RootWithEpsilon(c, MeanSquare(centered, {2}));
  }
  normal = normal.CastLike(c[1]);
  const auto weighted = [&](const Expr& y, int64_t trailing) {
    return y * AsVector(c[1]).Trailing(trailing) + AsVector(c[2]).Trailing(trailing);
  };
  if (c.step() < 21) return {weighted(normal, 1).Reshape({x.Sizes()})};
  if (x.has_rank()) return {weighted(normal.Reshape({x.Sizes()}), x.rank() - 2)};
  return {weighted(normal.Reshape({batch, x.Size(1), pixels}), 1).Reshape({x.Sizes()})};
}

Exprs GroupNormWeights(Change& c) {
  const Expr channels = c[0].Size(1);
  const int64_t groups = CountGroups(c);
  const Expr group = channels.Iota() / (channels / c.Int(groups));
  const auto per_channel = [&](const Expr& weights) {
    // One weight may stand for all.
    const Expr given = AsVector(weights);
    return (given.dim(0) == groups ? given : given.Expand({c.Ints({groups})})).Gather(0, group);
  };
  // From here on it computes in float32, unless it is told otherwise.
  return c.Rebuild(
      {c[0], per_channel(c[1]), per_channel(c[2])},
      {{"stash_type", c[0].Is(kFloat64) ? static_cast<int64_t>(kFloat64) : Attribute()}});
}

Exprs MeanVarianceParts(Change& c) {
  const Shape axes = c.IntsOr("axes", {0, 2, 3});
  const Expr x = Stashed(c, c[0]);
  const Expr centered = x - x.Reduce(kReduceMean, axes);
  return {(centered / (MeanSquare(centered, axes).Op(kSqrt) + 1e-9)).CastLike(c[0])};
}

// The function body of opset 13 is invalid unless the node states them.
Exprs MeanVarianceAxes(Change& c) {
  return c.Has("axes") ? Exprs() : c.Rebuild({c[0]}, {{"axes", Shape{0, 2, 3}}});
}

// With spatial=0, the weights have the shape of one sample.
Exprs BatchNormPerElement(Change& c) {
  if (c.Flag("spatial", true)) return c.Without({"spatial"});
  if (c.node().num_outputs() > 1) Refuse("since opset 9, it cannot train with spatial=0");
  return {(c[0] - c[3]) / RootWithEpsilon(c, c[4]) * c[1] + c[2]};
}

// Before opset 14, a node trains if it has more outputs than one.
Exprs BatchNormMode(Change& c) {
  if (c.node().num_outputs() == 1) return {};
  if (c.IsUsed(3) || c.IsUsed(4)) Refuse("since opset 14, it gives no saved mean and variance");
  const bool trains = std::ranges::any_of(
      Span(1, c.node().num_outputs()), [&](int64_t i) { return !c.node().output(i).is_absent(); });
  return c.RebuildAs(kBatchNormalization, c.operands(), {{"training_mode", trains ? 1 : 0}},
                     trains ? 3 : 1);
}

Exprs BatchNormTraining(Change& c) {
  if (!c.Flag("training_mode")) return c.Without({"training_mode"});
  const Expr x = Stashed(c, c[0]);
  Shape axes = Span(1, x.rank());
  if (axes.empty()) Refuse("it trains on a vector");
  axes[0] = 0;
  const Expr mean = x.Reduce(kReduceMean, axes);
  const Expr centered = x - mean;
  const Expr variance = MeanSquare(centered, axes);
  const auto weight = [&](size_t index) { return c[index].CastLike(x).Trailing(x.rank() - 2); };
  const double momentum = c.FloatOr("momentum", 0.9F);
  const auto running = [&](const Expr& old, const Expr& current) {
    return (old.CastLike(x) * momentum + current.Squeeze(axes) * (1 - momentum)).CastLike(old);
  };
  return {(centered / RootWithEpsilon(c, variance) * weight(1) + weight(2)).CastLike(c[0]),
          running(c[3], mean), running(c[4], variance)};
}

// Since opset 15, the weights may have other types than the data.
Exprs BatchNormOneType(Change& c) {
  Exprs inputs = c.operands();
  const auto has = [&](ElementType type) {
    return std::ranges::count_if(inputs, [=](const Expr& x) { return x.Is(type); });
  };
  if (c[0].Is(kUnknown) || has(c[0].element()) == std::ssize(inputs)) return {};
  const ElementType common = has(kFloat64) > 0 ? kFloat64 : kFloat32;
  for (Expr& input : inputs) input = input.Cast(common);
  Exprs results = c.Rebuild(inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = i == 0 || c.IsUsed(i) ? results[i].CastLike(c[i == 0 ? 0 : 3]) : Expr();
  }
  return results;
}

// The meaning is the same, but ONNX Runtime has no kernel for their version 22.
Exprs LpNormParts(Change& c) {
  const Expr x = Stashed(c, c[0]);
  const int64_t p = c.IntOr("p", 2);
  const Shape axes = c.Is(kGlobalLpPool) ? Span(2, x.rank()) : Shape{c.IntOr("axis", -1)};
  const auto power = [&](const Expr& base, double exponent) {
    return base.Op(kPow, {x.Like(exponent)});
  };
  const Expr norm = p == 1 || p == 2
                        ? x.Reduce(p == 1 ? kReduceL1 : kReduceL2, axes)
                        : power(power(x.Op(kAbs), p).Reduce(kReduceSum, axes), 1.0 / p);
  return {(c.Is(kGlobalLpPool) ? norm : Where(Equal(norm, 0), norm, x / norm)).CastLike(c[0])};
}

}  // namespace

void AddNormalizationRules(RuleSet& rules) {
  AddRule(rules, "layer-norm-parts", LayerNormParts);
  AddRule(rules, "rms-norm-parts", RmsNormParts);
  AddRule(rules, "group-norm-parts", GroupNormParts);
  AddRule(rules, "group-norm-weights", GroupNormWeights);
  AddRule(rules, "mean-variance-parts", MeanVarianceParts);
  AddRule(rules, "mean-variance-axes", MeanVarianceAxes);
  AddRule(rules, "batch-norm-per-element", BatchNormPerElement);
  AddRule(rules, "batch-norm-mode", BatchNormMode);
  AddRule(rules, "batch-norm-training", BatchNormTraining);
  AddRule(rules, "batch-norm-one-type", BatchNormOneType);
  AddRule(rules, "lp-norm-parts", LpNormParts);
}

}  // namespace tenon::onnx::opsets
