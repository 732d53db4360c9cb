// Loss functions.

#include <numbers>

#include "passes/torch/lowering/iteration.h"
#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

enum class LossReduction { kNone, kMean, kSum };

LossReduction ReductionOf(const Call& c) {
  Require(c.Int("reduction") >= 0 && c.Int("reduction") <= 2, "its reduction is unknown");
  return static_cast<LossReduction>(c.Int("reduction"));
}

Expr Total(const Expr& x) { return x.Reduce(kReduceSum, {}, false); }

Expr ReducedLoss(const Call& c, const Expr& losses) {
  if (ReductionOf(c) == LossReduction::kNone) return losses;
  return ReductionOf(c) == LossReduction::kMean ? Mean(losses, {}, false) : Total(losses);
}

Expr Hinge(const Expr& x) { return Maximum(x, x.Like(0)); }

// A loss of each prediction `x` and its target `t`.
template <Expr (*kLoss)(Call& c, const Expr& x, const Expr& t)>
Expr PointLoss(Call& c) {
  const ElementType type = c.Floating(c.Promoted({"self", "target"}));
  return ReducedLoss(c, kLoss(c, c.As("self", type), c.As("target", type)));
}

Expr SquaredError(Call&, const Expr& x, const Expr& t) { return (x - t) * (x - t); }
Expr AbsoluteError(Call&, const Expr& x, const Expr& t) { return Abs(x - t); }

Expr HuberError(Call& c, const Expr& x, const Expr& t) {
  const double bend = c.Float("delta|beta");
  const Expr gap = Abs(x - t);
  if (bend == 0) return gap;
  const Expr smooth = Where(Less(gap, x.Like(bend)), gap * gap * 0.5 / bend, gap - bend / 2);
  return c.name() == "huber_loss" ? smooth * bend : smooth;
}

Expr Weighted(Call& c, const Expr& losses) {
  return c.Has("weight") ? losses * c.As("weight", losses.element()) : losses;
}

Expr BinaryEntropy(Call& c, const Expr& x, const Expr& t) {
  const Expr floor = x.Like(-100);
  return Weighted(c, (t - 1) * Maximum(Log1p(0 - x), floor) - t * Maximum(x.Op(kLog), floor));
}

Expr BinaryEntropyOfLogits(Call& c, const Expr& x, const Expr& t) {
  Expr log_sigmoid = Minimum(x, x.Like(0)) - Log1p(Abs(x).Op(kNeg).Op(kExp));
  if (c.Has("pos_weight"))
    log_sigmoid = log_sigmoid * ((c.As("pos_weight", x.element()) - 1) * t + 1);
  return Weighted(c, (1 - t) * x - log_sigmoid);
}

Expr Divergence(Call& c, const Expr& x, const Expr& t) {
  return c.Bool("log_target") ? t.Op(kExp) * (t - x) : XLogY(t, t) - t * x;
}

Expr PoissonLoss(Call& c, const Expr& x, const Expr& t) {
  const Expr loss =
      c.Bool("log_input") ? x.Op(kExp) - t * x : x - t * (x + c.Float("eps")).Op(kLog);
  if (!c.Bool("full")) return loss;
  const Expr stirling = t * t.Op(kLog) - t + (t * (2 * std::numbers::pi)).Op(kLog) * 0.5;
  return loss + Where(LessOrEqual(t, t.Like(1)), t.Like(0), stirling);
}

Expr SoftMargin(Call&, const Expr& x, const Expr& t) { return Log1p((x * t).Op(kNeg).Op(kExp)); }

Expr HingeEmbedding(Call& c, const Expr& x, const Expr& t) {
  return Where(Equal(t, t.Like(1)), x.Like(0), Hinge(c.Float("margin") - x)) +
         Where(Equal(t, t.Like(-1)), x.Like(0), x);
}

Expr MarginRanking(Call& c) {
  const ElementType type = c.Floating(c.Promoted({"input1", "input2", "target"}));
  const Expr lead = (c.As("input1", type) - c.As("input2", type)) * c.As("target", type);
  return ReducedLoss(c, Hinge(c.Float("margin") - lead));
}

Expr CosineEmbedding(Call& c) {
  const ElementType type = c.Floating(c.Promoted({"input1", "input2"}));
  const Expr a = c.As("input1", type);
  const Expr b = c.As("input2", type);
  const Expr t = c.As("target", type);
  const auto dot = [](const Expr& x, const Expr& y) {
    return (x * y).Reduce(kReduceSum, {-1}, false);
  };
  const Expr cosine = dot(a, b) / ((dot(a, a) + 1e-12) * (dot(b, b) + 1e-12)).Op(kSqrt);
  const Expr apart = Where(Equal(t, t.Like(-1)), Hinge(cosine - c.Float("margin")), t.Like(0));
  return ReducedLoss(c, Where(Equal(t, t.Like(1)), 1 - cosine, apart));
}

Expr TripletMargin(Call& c) {
  const ElementType type = c.Floating(c.Promoted({"anchor", "positive", "negative"}));
  const auto distance = [&](Arg a, Arg b) {
    return Norm(c.As(a, type) - c.As(b, type) + c.Float("eps"), c.Float("p"), {-1}, false);
  };
  Expr far = distance("anchor", "negative");
  if (c.Bool("swap")) far = Minimum(far, distance("positive", "negative"));
  return ReducedLoss(c, Hinge(distance("anchor", "positive") + c.Float("margin") - far));
}

int64_t ClassAxis(const Expr& x) { return x.rank() == 1 ? 0 : 1; }

// `x`, with each class times its weight.
Expr ByClassWeight(Call& c, const Expr& x) {
  return c.Has("weight") ? x * c.As("weight", x.element()).Trailing(x.rank() - 2) : x;
}

// The mean is over the weights of the targets that count.
Expr ClassLoss(Call& c, const Expr& log_odds, double smoothing) {
  const int64_t axis = ClassAxis(log_odds);
  const Expr given = axis == 0 ? c.As("target", kInt64).Scalar() : c.As("target", kInt64);
  const Expr is_ignored = Equal(given, c["ignore_index"]);
  const Expr target = Where(is_ignored, given.Like(0), given);
  const Expr zero = log_odds.Like(0);
  const Expr weights =
      c.Has("weight") ? c.As("weight", zero.element()).Gather(0, target) : zero.Like(1);
  Expr gain =
      log_odds.Op(kGatherElements, {target.Unsqueeze({axis})}, {{"axis", axis}}).Squeeze({axis}) *
      weights;
  if (smoothing > 0) {
    gain = gain * (1 - smoothing) + Mean(ByClassWeight(c, log_odds), {axis}, false) * smoothing;
  }
  const Expr losses = Where(is_ignored, zero, gain.Op(kNeg));
  if (ReductionOf(c) != LossReduction::kMean) return ReducedLoss(c, losses);
  return Total(losses) / Total(Where(is_ignored, zero, weights));
}

Expr CrossEntropy(Call& c) {
  const int64_t axis = ClassAxis(c["self"]);
  const Expr log_odds = Softmax(c["self"], axis, kLogSoftmax);
  const double smoothing = c.Float("label_smoothing");
  if (!c["target"].is_float()) return ClassLoss(c, log_odds, smoothing);
  const ElementType type = PromoteTypes(log_odds.element(), c["target"].element());
  Expr odds = c.As("target", type);
  if (smoothing > 0) odds = odds * (1 - smoothing) + smoothing / odds.Size(axis).Cast(type);
  const Expr gains = ByClassWeight(c, log_odds.Cast(type) * odds);
  return ReducedLoss(c, gains.Reduce(kReduceSum, {axis}, false).Op(kNeg));
}

Expr AsRows(const Expr& x) { return x.Unsqueeze(Sequential(2 - x.rank())); }

// ATen adds what is above 0, and so passes over a NaN.
Expr ShortfallWhere(const Expr& counts, const Expr& shortfall) {
  return Where(counts & Less(shortfall.Like(0), shortfall), shortfall, shortfall.Like(0));
}

Expr MultiMargin(Call& c) {
  const Expr x = AsRows(c["self"]);
  const Expr target = c["target"].Flat().Unsqueeze({1});
  const Expr own = x.Op(kGatherElements, {target}, {{"axis", 1}});
  Expr terms = ShortfallWhere(Not(Equal(x.Size(1).Iota(), target)), c.Float("margin") - own + x);
  if (c.Float("p") == 2) terms = terms * terms;
  if (c.Has("weight")) terms = terms * c["weight"].Flat().Gather(0, target);
  const Expr losses = Mean(terms, {1}, false);
  return ReducedLoss(c, c["target"].is_scalar() ? losses.Scalar() : losses);
}

// The labels of a row end at the first that is negative.
Expr MultiLabelMargin(Call& c) {
  const Expr x = AsRows(c["self"]);
  const Expr given = AsRows(c["target"]);
  const Expr is_label = IsZero(IsNegative(given).Cast(kInt64).Op(kCumSum, {given.Like(1)}));
  const Expr labels = Where(is_label, given, given.Like(0));
  const Expr hits = Equal(labels.Trailing(1), x.Size(1).Iota()) & is_label.Trailing(1);
  const Expr is_other = IsZero(hits.Cast(kInt64).Reduce(kReduceSum, {1}, true));
  const Expr own = x.Op(kGatherElements, {labels}, {{"axis", 1}}).Trailing(1);
  const Expr terms = ShortfallWhere(is_label.Trailing(1) & is_other, 1 - own + x.Unsqueeze({1}));
  const Expr losses = Mean(terms.Reduce(kReduceSum, {1}, false), {1}, false);
  return ReducedLoss(c, c["self"].rank() < 2 ? losses.Scalar() : losses);
}

// A row for each sequence: its labels, with a blank before and after each, and then blanks.
Expr LabelsAmongBlanks(const Expr& targets, const Expr& lengths, const Expr& blank) {
  const Expr longest = Extreme(lengths, true, {}, false);
  const Expr states = (longest * 2 + 1).Iota();
  const Expr starts = targets.rank() == 2 ? lengths.Size(0).Iota().Trailing(1) * targets.Size(1)
                                          : lengths.Op(kCumSum, {lengths.Like(0)}) - lengths;
  const Expr is_label =
      Equal(Remainder(states, states.Like(2)), states.Like(1)) & Less(states / 2, lengths);
  return Concat({blank.Single(), targets.Flat()})
      .Gather(0, Where(is_label, starts + states / 2 + 1, states.Like(0)));
}

// The forward algorithm, on the logarithm of the odds of being in each state.
Expr ConnectionistLoss(Call& c) {
  const bool is_batch = c["log_probs"].rank() == 3;
  const Expr x = is_batch ? c["log_probs"] : c["log_probs"].Unsqueeze({1});
  const auto column = [&](Arg arg) {
    return (c.IsList(arg) ? c.WholeList(arg) : c[arg]).Cast(kInt64).Flat().Trailing(1);
  };
  const Expr frames = column("input_lengths");
  const Expr lengths = column("target_lengths");
  const Expr labels = LabelsAmongBlanks(c.As("targets", kInt64), lengths, c["blank"]);
  const Expr states = labels.Size(1).Iota();
  const Expr never = x.Like(-kInfinity);
  const auto back = [&](const Expr& row, double by) {
    return row.Gather(1, Maximum(states - by, states.Like(0)));
  };
  const Expr may_step = Less(states.Like(0), states);
  const Expr may_skip = Less(states.Like(1), states) & Not(Equal(labels, back(labels, 2)));
  const auto frame = [&](const Expr& t, const Exprs& state) {
    const Expr& odds = state[0];
    const Expr arrived = LogAddExp(LogAddExp(odds, Where(may_step, back(odds, 1), never)),
                                   Where(may_skip, back(odds, 2), never));
    const Expr emitted = x.Gather(0, t).Op(kGatherElements, {labels}, {{"axis", 1}});
    return Exprs{Where(Less(t, frames), arrived + emitted, odds)};
  };
  const Expr start = Where(may_step, never, x.Like(0)).Expand(labels.ShapeOf());
  const Expr odds = Iterate(x.Size(0), {start}, frame)[0];
  const Expr ends = LogAddExp(odds, Where(may_step, back(odds, 1), never));
  Expr losses = ends.Op(kGatherElements, {lengths * 2}, {{"axis", 1}}).Op(kNeg);
  if (c.Bool("zero_infinity")) losses = Where(Equal(losses, 0 - never), x.Like(0), losses);
  if (ReductionOf(c) == LossReduction::kMean)
    losses = losses / Maximum(lengths, lengths.Like(1)).Cast(x.element());
  return ReducedLoss(c, is_batch ? losses.Squeeze({1}) : losses.Scalar());
}

}  // namespace

void AddLosses(Lowerings& table) {
  table.AddInFloat32("mse_loss", PointLoss<SquaredError>);
  table.AddInFloat32("l1_loss", PointLoss<AbsoluteError>);
  table.AddInFloat32("huber_loss smooth_l1_loss", PointLoss<HuberError>);
  table.AddInFloat32("binary_cross_entropy", PointLoss<BinaryEntropy>);
  table.AddInFloat32("binary_cross_entropy_with_logits", PointLoss<BinaryEntropyOfLogits>);
  table.AddInFloat32("kl_div", PointLoss<Divergence>);
  table.AddInFloat32("poisson_nll_loss", PointLoss<PoissonLoss>);
  table.AddInFloat32("soft_margin_loss", PointLoss<SoftMargin>);
  table.AddInFloat32("hinge_embedding_loss", PointLoss<HingeEmbedding>);
  table.AddInFloat32("margin_ranking_loss", MarginRanking);
  table.AddInFloat32("cosine_embedding_loss", CosineEmbedding);
  table.AddInFloat32("triplet_margin_loss", TripletMargin);
  table.AddInFloat32("nll_loss nll_loss2d nll_loss_nd",
                     [](Call& c) { return ClassLoss(c, c["self"], 0); });
  table.AddInFloat32("cross_entropy_loss", CrossEntropy);
  table.AddInFloat32("multi_margin_loss", MultiMargin);
  table.AddInFloat32("multilabel_margin_loss", MultiLabelMargin);
  table.AddInFloat32("ctc_loss", ConnectionistLoss);
}

}  // namespace tenon::torch
