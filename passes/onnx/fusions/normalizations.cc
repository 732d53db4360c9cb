// Normalizations that exporters spell out. The core becomes one node with a weight of ones, which
// then takes in the weight, the bias and the casts around it.

#include <algorithm>

#include "passes/onnx/rules/rule_support.h"
#include "passes/onnx/rules/spelt_out_normalization.h"

namespace tenon::onnx::rules {
namespace {

constexpr Var mean{"mean"}, variance{"variance"}, epsilon{"epsilon"}, two{"two"}, power{"power"},
    weight{"weight"};

// value / Sqrt(ReduceMean(y^2) + epsilon), where `value` binds y.
Pattern OverRootMeanSquare(const Pattern& value) {
  const Pattern square = AnyOf({Op(kPow, y, Number(two, 2)), Op(kMul, y, y)});
  const Pattern sum =
      Op(kAdd, Op(kReduceMean, square, Rest()).As(variance).OneUse(), Const(epsilon)).OneUse();
  const Pattern root = Op(kSqrt, sum).OneUse();
  const Pattern inverse = AnyOf(
      {Op(kPow, sum, Number(power, -0.5)), Op(kReciprocal, root), Op(kDiv, Number(c, 1), root)});
  return AnyOf({Op(kDiv, value.As(y), root), Op(kMul, value.As(y), inverse.OneUse())});
}

// The sizes of the last axes of `value` from `first` on, if all are numbers and none is 0.
std::optional<Shape> TrailingShape(const Value& value, int64_t first) {
  Shape shape;
  for (int64_t axis = first; axis < value.type().rank(); ++axis) {
    shape.push_back(StaticSize(value, axis).value_or(0));
  }
  constexpr int64_t kLargestWeight = 1 << 16;
  const int64_t size = CountElements(shape).value_or(0);
  return size > 0 && size <= kLargestWeight ? std::optional(shape) : std::nullopt;
}

// Only float32: the operators compute in that, where float16 would overflow and float64 is finer.
Replacement Normalize(Match& m, const OpName& op) {
  if (ElementOf(*m[x]) != ElementType::kFloat32 || !HasOperator(m.graph(), op)) return nullptr;
  const auto axes = ReducedAxes(m.node(variance));
  if (!axes || axes->empty() || !KeepsDims(m.node(variance))) return nullptr;
  if (m[mean] != nullptr && (ReducedAxes(m.node(mean)) != axes || !KeepsDims(m.node(mean))))
    return nullptr;
  const auto shape = TrailingShape(*m[x], axes->front());
  const auto small = ScalarOf(*m[epsilon]);
  if (!shape || shape->size() != axes->size() || !(small > 0.0)) return nullptr;
  if (RankOf(m.root().output()) != RankOf(*m[x])) return nullptr;
  // Runtimes find the variance in one pass, which loses digits if a row is nearly constant. Of two
  // or three ordinary values, that happens by chance.
  if (m[mean] != nullptr && CountElements(*shape) < 4) return nullptr;
  return m.Emit(op, {m[x], Filled(m, ElementType::kFloat32, *shape, 1)},
                {{"axis", -std::ssize(*shape)}, {"epsilon", *small}});
}

// A normalization of x with no bias, whose result nothing else uses.
Pattern Unbiased(const Pattern& input, const Pattern& scale) {
  return AnyOf({Op(kLayerNormalization, input, scale), Op(kRMSNormalization, input, scale)})
      .As(inner)
      .OneUse();
}

bool FitsAsWeight(const Match& m, const Value& value, const Value& own) {
  // A faulty model can have a weight that is larger than what it scales.
  if (!Agree(m.root().output().type(), m[inner]->type())) return false;
  return SameShape(value.type(), own.type()) && ElementOf(value) == ElementOf(own) &&
         m.node(inner).num_outputs() == 1;
}

// Whether `grouped` is `input` with its channels in groups: [N, groups, all the rest].
bool IsGrouping(const Value& input, const Value& grouped) {
  const auto channels = StaticSize(input, 1);
  const auto groups = StaticSize(grouped, 1);
  return channels && groups > 0 && *channels % *groups == 0 &&
         input.type().dim(0) == grouped.type().dim(0);
}

}  // namespace

void AddNormalizations(RuleSet& rules) {
  // x * Reciprocal(Sqrt(y)) -> x / Sqrt(y). A root is never so small that its reciprocal overflows.
  const Pattern root = Op(kSqrt, y).As(z);
  rules
      .Add("times-reciprocal-root",
           Op(kMul, x, AnyOf({Op(kReciprocal, root), Op(kDiv, Splat(1), root)}).OneUse()),
           [](Match& m) -> Replacement {
             if (m[c] != nullptr && !BroadcastsInto(*m[c], *m[z])) return nullptr;
             // ONNX Runtime would fuse that, and not always rightly.
             if (IsRootOfMean(*m[z])) return nullptr;
             return m.Emit(kDiv, {m[x], m[z]});
           })
      .Inexact(Deviation::kLastBits);
  // x / Sqrt(ReduceMean(x^2) + epsilon) -> RMSNormalization(x)
  rules
      .Add("rms-normalization", OverRootMeanSquare(x),
           [](Match& m) { return Normalize(m, kRMSNormalization); })
      .Inexact(Deviation::kLastBits);
  // Cast(Normalization(Cast(x: f16), ones), to=f16) -> Normalization(x, ones)
  rules
      .Add("normalization-casts", Op(kCast, Unbiased(Op(kCast, x), Splat(1))),
           [](Match& m) -> Replacement {
             const Node& norm = m.node(inner);
             const ElementType half = ElementType::kFloat16;
             if (ElementOf(*m[x]) != half || ElementOf(m.root().output()) != half ||
                 norm.num_outputs() != 1 || ElementOf(norm.input()) != ElementType::kFloat32 ||
                 norm.IntOr("stash_type", 1) != 1) {
               return nullptr;
             }
             return EmitLike(m, norm, {m[x], Filled(m, half, m.tensor(c).shape(), 1)});
           })
      .Inexact();
  // Normalization(x, ones) * y -> Normalization(x, y)
  rules
      .Add("normalization-weight", Op(kMul, Unbiased(x, Splat(1)), y),
           [](Match& m) {
             return FitsAsWeight(m, *m[y], *m[c]) ? EmitLike(m, m.node(inner), {m[x], m[y]})
                                                  : nullptr;
           })
      .Inexact(Deviation::kLastBits);
  // LayerNormalization(x, weight) + y -> LayerNormalization(x, weight, y)
  rules
      .Add("normalization-bias", Op(kAdd, Op(kLayerNormalization, x, weight).As(inner).OneUse(), y),
           [](Match& m) -> Replacement {
             if (!FitsAsWeight(m, *m[y], *m[weight])) return nullptr;
             return EmitLike(m, m.node(inner), {m[x], m[weight], m[y]});
           })
      .Inexact();
}

// Runtimes find the variance of these in one pass, which gives NaN for a row of nearly equal
// values.
void AddCompositeNormalizations(RuleSet& rules) {
  // d = x - ReduceMean(x); d / Sqrt(ReduceMean(d^2) + epsilon) -> LayerNormalization(x)
  rules
      .Add("layer-normalization",
           OverRootMeanSquare(Op(kSub, x, Op(kReduceMean, x, Rest()).As(mean))),
           [](Match& m) { return Normalize(m, kLayerNormalization); })
      .Inexact();
  // Reshape(InstanceNormalization(Reshape(x, [N, groups, -1]), ones, zeros), shape of x)
  //   -> GroupNormalization(x, ones, zeros)
  const Pattern zeros = Const(z).Where([](const Value& bias) { return SplatOf(bias) == 0.0; });
  const Pattern norm = Op(kInstanceNormalization, Op(kReshape, x, Rest()).As(y), Splat(1), zeros);
  rules
      .Add("group-normalization", Op(kReshape, norm.As(inner).OneUse(), Rest()),
           [](Match& m) -> Replacement {
             // Before opset 21 the weights are one for each group.
             if (OpsetOf(m.root()) < 21 || ElementOf(*m[x]) != ElementType::kFloat32)
               return nullptr;
             if (!SameShape(m[x]->type(), m.root().output().type()) || !IsGrouping(*m[x], *m[y]))
               return nullptr;
             const auto all = [&](double value) {
               return Filled(m, ElementOf(*m[x]), {*StaticSize(*m[x], 1)}, value);
             };
             return m.Emit(kGroupNormalization, {m[x], all(1), all(0)},
                           {{"epsilon", m.node(inner).FloatOr("epsilon", 1e-5F)},
                            {"num_groups", *StaticSize(*m[y], 1)}});
           })
      .Inexact();
}

}  // namespace tenon::onnx::rules
