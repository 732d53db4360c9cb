// Nodes that give back an operand, and chains of Cast.

#include <algorithm>
#include <cmath>

#include "passes/onnx/rules/rule_support.h"
#include "passes/onnx/rules/runtime_fusions.h"
#include "passes/onnx/rules/spelt_out_normalization.h"

namespace tenon::onnx::rules {
namespace {

Replacement FirstOperand(Match& m) { return m.root().input(); }

// x, unless the constant beside it would give the result a larger shape.
Replacement UnlessBroadcast(Match& m) { return BroadcastsInto(*m[c], *m[x]) ? m[x] : nullptr; }

Replacement WithoutNeutral(Match& m) {
  return IsSpeltOutNormalization(*m[x]) ? nullptr : UnlessBroadcast(m);
}

Replacement InferenceDropout(Match& m) {
  const Node& dropout = m.root();
  if (dropout.op().version < 7) return nullptr;  // trains unless `is_test` is set
  const Value* training = dropout.optional_input(2);
  const bool is_off =
      training == nullptr || ScalarOf(*training) == 0.0 || GetFloat(dropout, "ratio").value == 0.0;
  return is_off ? &dropout.input() : nullptr;
}

Replacement SameSizeResize(Match& m) {
  const Node& resize = m.root();
  const std::string_view mapping = resize.StringOr("coordinate_transformation_mode", "");
  if (mapping.starts_with("tf_")) return nullptr;
  const Value* sizes = resize.optional_input(3);
  // Scales near 1 keep the size too, but move the samples.
  const Value* scales = resize.optional_input(resize.num_inputs() == 2 ? 1 : 2);
  const bool has_sizes = sizes != nullptr && sizes->type().num_elements() != 0;
  const bool by_ones = !has_sizes && scales != nullptr && SplatOf(*scales) == 1.0;
  const bool by_sizes = has_sizes &&
                        resize.StringOr("keep_aspect_ratio_policy", "stretch") == "stretch" &&
                        SameShape(resize.input().type(), resize.output().type());
  return by_ones || by_sizes ? &resize.input() : nullptr;
}

// Whether the elements are 0, 1, 2 and so on, however many there are.
bool CountsUp(const Value& indices) {
  const Node* node = indices.producer();
  while (node != nullptr && IsReshaping(*node)) node = node->input().producer();
  return node != nullptr && node->Is(kRange) && ScalarOf(node->input(0)) == 0 &&
         ScalarOf(node->input(2)) == 1;
}

// Whether `indices`, of the shape [..., k], holds at each position the k coordinates of it.
bool HoldsOwnCoordinates(const Tensor& indices) {
  const int64_t depth = indices.shape().back();
  for (int64_t start = 0; start < indices.size(); start += depth) {
    int64_t position = start / depth;
    for (int64_t axis = depth - 1; axis >= 0; position /= indices.shape()[axis--]) {
      if (indices.IntAt(start + axis) != position % indices.shape()[axis]) return false;
    }
  }
  return true;
}

// Whether the indices of a ScatterND name each part of its data once, in order.
bool ReplacesAll(const Node& scatter) {
  const Value& data = scatter.input(0);
  const Value& indices = scatter.input(1);
  const int64_t depth = StaticSize(indices, -1).value_or(0);
  if (depth < 1 || RankOf(indices) != depth + 1 || !(RankOf(data) >= depth) ||
      !std::ranges::equal(indices.type().dims().first(depth), data.type().dims().first(depth)) ||
      !Agree(data.type(), scatter.input(2).type()) ||
      scatter.StringOr("reduction", "none") != "none") {
    return false;
  }
  const Tensor* constant = indices.constant_tensor();
  return constant != nullptr ? HoldsOwnCoordinates(*constant) : depth == 1 && CountsUp(indices);
}

// The binary digits of a type's values, and of its largest one. Zero for the types whose casts
// saturate or are otherwise special.
struct Digits {
  int precision = 0;
  int range = 0;
};

Digits DigitsOf(ElementType type) {
  if (type == ElementType::kBool) return {1, 1};
  if (type == ElementType::kFloat16) return {11, 16};
  if (type == ElementType::kBFloat16) return {8, 128};
  if (type == ElementType::kFloat32) return {24, 128};
  if (type == ElementType::kFloat64) return {53, 1024};
  if (!IsInteger(type) || BitWidth(type) < 8) return {};
  const int bits = BitWidth(type) - (IsSignedInteger(type) ? 1 : 0);
  return {bits, bits};
}

// Whether every value of `narrow` is one of `wide`.
bool Holds(ElementType wide, ElementType narrow) {
  if (IsFloat(narrow) && !IsFloat(wide)) return false;
  if (IsSignedInteger(narrow) && !IsSignedInteger(wide) && !IsFloat(wide)) return false;
  return DigitsOf(wide).precision >= DigitsOf(narrow).precision &&
         DigitsOf(wide).range >= DigitsOf(narrow).range;
}

bool CanSkipCast(ElementType from, ElementType middle, ElementType to) {
  for (const ElementType type : {from, middle, to}) {
    if (DigitsOf(type).precision == 0) return false;
  }
  // Integers wrap, so only the low bits count.
  if (IsInteger(from) && IsInteger(middle) && IsInteger(to) && BitWidth(to) <= BitWidth(middle)) {
    return true;
  }
  // Out of range, an integer wraps and a float is undefined.
  if (IsFloat(middle) && !IsFloat(from) && IsInteger(to) && !Holds(to, from)) return false;
  return Holds(middle, from);
}

Replacement AsCast(Match& m) {
  const ElementType to = ElementOf(*m[y]);
  if (to == ElementType::kUnknown) return nullptr;
  if (to == ElementOf(*m[x])) return m[x];
  const Attributes own = m.root().attributes();
  std::vector<NamedAttribute> attributes(own.begin(), own.end());
  attributes.push_back({"to", static_cast<int64_t>(to)});
  return m.Emit(kCast, {m[x]}, attributes);
}

// ONNX Runtime's optimizer would fold the Cast, where it leaves a CastLike to work in float32.
bool RoundsConstantToHalf(const Match& m) {
  const Tensor* constant = m[x]->constant_tensor();
  if (constant == nullptr || !IsFloat(constant->element_type()) ||
      ElementOf(*m[y]) != ElementType::kFloat16)
    return false;
  const std::vector<double> values = constant->ToDoubles();
  return Tensor::FromDoubles(ElementType::kFloat16, constant->shape(), values).ToDoubles() !=
         values;
}

void AddCasts(RuleSet& rules) {
  // Cast(x: T, to=T) -> x
  rules.Add("cast-to-same-type", Op(kCast, x), [](Match& m) {
    const auto from = static_cast<int64_t>(ElementOf(*m[x]));
    return from != 0 && m.root().IntOr("to", 0) == from ? m[x] : nullptr;
  });
  // CastLike(x, y: T) -> Cast(x, to=T)
  rules.Add("cast-like", Op(kCastLike, x, y),
            [](Match& m) { return RoundsConstantToHalf(m) ? nullptr : AsCast(m); });
  rules.Add("cast-like", Op(kCastLike, Const(x), y), AsCast).Inexact();
  // Cast(Cast(x)) -> Cast(x), if the first loses nothing that the second would keep
  rules.Add("cast-chain", Op(kCast, Op(kCast, x).As(inner)), [](Match& m) -> Replacement {
    const ElementType to = ElementOf(m.root().output());
    if (!CanSkipCast(ElementOf(*m[x]), ElementOf(*m[inner]), to)) return nullptr;
    return to == ElementOf(*m[x]) ? m[x] : EmitLike(m, m.root(), {m[x]});
  });
}

}  // namespace

void AddNoOps(RuleSet& rules) {
  // Identity(x) -> x
  rules.Add("identity", Op(kIdentity, x), FirstOperand);
  // Dropout(x) -> x, if it does not train and its mask is unused
  rules.Add("inference-dropout", AnyOp(kDropout), InferenceDropout);
  // Concat(x), Sum(x), Mean(x), Max(x), Min(x) -> x
  for (const OpName& op : {kConcat, kSum, kMean, kMax, kMin}) {
    rules.Add("one-operand", Op(op, x),
              [](Match& m) { return BlocksFusion(m.root()) ? nullptr : m[x]; });
  }
  // Split(x) into one piece -> x
  rules.Add("one-piece-split", AnyOp(kSplit),
            [](Match& m) { return m.root().num_outputs() == 1 ? FirstOperand(m) : nullptr; });
  // Tile(x, [1, 1]) -> x
  rules.Add("tile-once", Op(kTile, x, Splat(1)), FirstOperand);
  // Pad(x, [0, 0]) -> x
  rules.Add("pad-nothing", AnyOp(kPad), [](Match& m) {
    const auto pads = GetInts(m.root(), "pads").value;
    return pads && *pads == Shape(pads->size()) ? FirstOperand(m) : nullptr;
  });
  // Resize(x) to the size of x -> x
  rules.Add("same-size-resize", AnyOp(kResize), SameSizeResize);

  // ScatterND(x, [[0], [1], ...], y) over all of x -> y, also for indices from a Range
  rules.Add("scatter-all", Op(kScatterND, x, z, y),
            [](Match& m) { return ReplacesAll(m.root()) ? m[y] : nullptr; });

  // x + -0, x - +0 -> x. With the other zero, a -0 in x would have become +0.
  const Pattern plus_zero = AnyOf({Op(kAdd, x, Splat(0)), Op(kSub, x, Splat(0))});
  rules.Add("add-zero", plus_zero, [](Match& m) {
    return std::signbit(m.tensor(c).DoubleAt(0)) == m.root().Is(kAdd) ? WithoutNeutral(m) : nullptr;
  });
  rules.Add("add-zero", plus_zero, WithoutNeutral).Inexact(Deviation::kNearZero);
  // x * 1, x / 1 -> x
  rules.Add("times-one", AnyOf({Op(kMul, x, Splat(1)), Op(kDiv, x, Splat(1))}), WithoutNeutral);
  // x + [] -> x, or an empty constant. ONNX Runtime's optimizer takes [] for a neutral operand.
  const Pattern empty =
      Const(c).Where([](const Value& operand) { return operand.type().num_elements() == 0; });
  for (const OpName& op : {kAdd, kSub, kMul, kDiv}) {
    rules.Add("empty-operand", AnyOf({Op(op, x, empty), Op(op, empty, x)}),
              [](Match& m) -> Replacement {
                const auto shape = m.root().output().type().static_shape();
                return shape ? Filled(m, ElementOf(*m[c]), *shape, 0) : UnlessBroadcast(m);
              });
  }
  // Pow(x, 1) -> x. Runtimes take an int64 through a double, which rounds it.
  rules.Add("power-of-one", Op(kPow, x, Splat(1)), [](Match& m) {
    return ElementOf(*m[x]) == ElementType::kInt64 ? nullptr : UnlessBroadcast(m);
  });
  // x and true, x or false, x xor false -> x
  rules.Add("neutral-bool",
            AnyOf({Op(kAnd, x, Splat(1)), Op(kOr, x, Splat(0)), Op(kXor, x, Splat(0))}),
            UnlessBroadcast);
  AddCasts(rules);
}

}  // namespace tenon::onnx::rules
