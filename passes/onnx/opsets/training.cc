// Dropout, losses and other operators of training, and those that ONNX's function bodies serve for.

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

// In inference, ONNX Runtime's mask is all zeros before opset 12, and all true since. Before opset
// 10 it has the type of the data.
Exprs WithMask(const Expr& x, const Expr& element) { return {x, element.Expand({x.Sizes()})}; }

Exprs DropoutMask(Change& c) {
  if (c.IsUsed(1)) {
    return WithMask(c[0],
                    VersionOf(c.node()) < 10 ? c[0].Like(0) : c.Constant(Tensor::Scalar(false)));
  }
  if (c.node().num_outputs() == 1 && (c.step() == 10 || !c.Has("ratio"))) return {};
  // It has no effect here, but from opset 12 on a runtime checks it.
  const double ratio = c.FloatOr("ratio", 0);
  if (!(ratio >= 0 && ratio < 1)) return c.RebuildAs(kDropout, {c[0]}, {{"ratio", {}}});
  return c.RebuildAs(kDropout, {c[0]}, {});
}

// RandomUniformLike takes its seed as a float.
Expr UniformLike(Change& c, const Expr& x) {
  Attribute seed = c.Has("seed") ? c.node().attribute("seed") : Attribute();
  if (seed.kind() == AttributeKind::kInt) seed = static_cast<double>(seed.AsInt());
  return x.Op(kRandomUniformLike, {}, {{"dtype", static_cast<int64_t>(kFloat32)}, {"seed", seed}});
}

Exprs DropoutTraining(Change& c) {
  const Expr x = c[0];
  if (!c[2] || c[2].number() == 0 || c[1].number() == 0) {
    return c.IsUsed(1) ? WithMask(x, c.Constant(Tensor::Scalar(true))) : Exprs{x};
  }
  const Expr given = c[1] ? c[1].Scalar().Cast(kFloat32) : c.Constant(Tensor::Scalar(0.5F));
  const Expr ratio = given * c[2].Scalar().Cast(kFloat32);
  const Expr mask = ~(UniformLike(c, x) < ratio);
  return {x * mask.CastLike(x) / (1 - ratio).CastLike(x), mask};
}

// The runtime runs ONNX's function body, which gives 1 with the opposite probability.
Exprs BernoulliParts(Change& c) {
  c.Disputed("whether its operand is the probability of 1 or of 0");
  return {(UniformLike(c, c[0]) < c[0].Cast(kFloat32)).Cast(c.TypeOr("dtype", c[0].element()))};
}

Exprs LossParts(Change& c) {
  Expr log_probabilities = c[0];
  if (c.Is(kSoftmaxCrossEntropyLoss)) {
    constexpr int64_t kOpsetWithOneAxis = 13;
    log_probabilities = c.Emit(kLogSoftmax, {c[0]}, {{"axis", 1}}, 1, kOpsetWithOneAxis)[0];
  }
  Expr labels = c[1].Cast(kInt64);
  const Expr is_ignored =
      c.Has("ignore_index") ? Equal(labels, c.Int(c.IntOr("ignore_index", 0))) : Expr();
  const auto unless_ignored = [&](const Expr& x) {
    return is_ignored ? Where(is_ignored, x.Like(0), x) : x;
  };
  labels = unless_ignored(labels);
  const Expr picked =
      log_probabilities.Op(kGatherElements, {labels.Unsqueeze({1})}, {{"axis", 1}}).Squeeze({1});
  Expr losses = unless_ignored(picked.Op(kNeg));
  Expr weights;
  if (c[2]) {
    weights = unless_ignored(c[2].Gather(0, labels));
    losses = losses * weights;
  } else if (is_ignored) {
    weights = (~is_ignored).CastLike(losses);
  }
  const auto total = [](const OpName& op, const Expr& x) {
    return x.Op(op, {}, {{"keepdims", 0}});
  };
  const std::string_view reduction = c.StringOr("reduction", "mean");
  if (reduction == "none") return {losses, log_probabilities};
  if (reduction == "sum") return {total(kReduceSum, losses), log_probabilities};
  return {
      weights ? total(kReduceSum, losses) / total(kReduceSum, weights) : total(kReduceMean, losses),
      log_probabilities};
}

// Only for operators whose bodies the tests compare with a runtime or with ONNX's expected outputs.
Exprs FunctionBody(Change& c) {
  const Node& node = c.node();
  // A body is written for the opset that its operator came with.
  node.graph().SetOpset("", c.step());
  Node* const before = node.previous();
  const auto values = node.def().expand ? node.def().expand(node, c.builder()) : std::nullopt;
  if (!values) Refuse("ONNX has no definition of it for these operands");
  for (Node* part = before != nullptr ? before->next() : node.block().first(); part != &node;
       part = part->next()) {
    c.knowledge().Learn(*part);
  }
  Exprs results;
  for (Value* value : *values) results.emplace_back(c, value);
  return results;
}

}  // namespace

void AddTrainingRules(RuleSet& rules) {
  AddRule(rules, "dropout-mask", DropoutMask);
  AddRule(rules, "dropout-training", DropoutTraining);
  AddRule(rules, "bernoulli-parts", BernoulliParts);
  AddRule(rules, "loss-parts", LossParts);
  AddRule(rules, "function-body", FunctionBody);
}

}  // namespace tenon::onnx::opsets
