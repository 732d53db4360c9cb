// Elementwise arithmetic, comparisons and logic. Integers stay integers throughout.

#include <algorithm>
#include <cmath>

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

// Before opset 8, all operands of Sum, Mean, Max and Min have one shape.
Exprs VariadicBroadcast(Change& c) {
  Exprs operands = c.operands();
  if (c[0].Is(kFloat64) && (c.Is(kMax) || c.Is(kMin))) {
    Refuse("ONNX Runtime runs it on float64 only since opset 8");
  }
  const auto is_like_first = [&](const Expr& x) { return SameShape(x.type(), c[0].type()); };
  if (operands.size() == 1 || std::ranges::all_of(operands, is_like_first)) return {};
  if (c.Is(kSum) || c.Is(kMean)) {
    Expr sum = operands[0];
    for (size_t i = 1; i < operands.size(); ++i) sum = sum + operands[i];
    return {c.Is(kSum) ? sum : sum / static_cast<double>(operands.size())};
  }
  // Never true, in the shape of the result.
  Expr never = operands[0] > kInfinite;
  for (size_t i = 1; i < operands.size(); ++i) never = never | (operands[i] > kInfinite);
  const Expr ones = (~never).CastLike(operands[0]);
  for (Expr& operand : operands) operand = operand * ones;
  return c.Rebuild(operands);
}

Exprs TestAsComparison(Change& c) {
  const Expr x = c[0];
  if (c.Is(kIsNaN)) return {~((x > 0) | (x < 1))};
  const double largest = LargestFloat(x.element());
  return {(x > (c.Flag("detect_positive", true) ? largest : kInfinite)) |
          (x < (c.Flag("detect_negative", true) ? -largest : -kInfinite))};
}

Exprs OrEqualParts(Change& c) {
  const bool is_less = c.Is(kLessOrEqual);
  if (c[0].is_integer()) return {~(is_less ? c[0] > c[1] : c[0] < c[1])};
  return {(is_less ? c[0] < c[1] : c[0] > c[1]) | Equal(c[0], c[1])};
}

// Before opset 11, Equal takes only bool, int32 and int64.
Exprs EqualByOrder(Change& c) {
  const Expr a = c[0];
  const Expr b = c[1];
  if (a.Is(kUInt64)) return c.Rebuild({a.Cast(kInt64), b.Cast(kInt64)});
  if (!IsFloat(a.type().element_type())) return {};
  return {~((a < b) | (a > b) | a.Op(kIsNaN) | b.Op(kIsNaN))};
}

Exprs IntegerExtremes(Change& c) {
  if (!c[0].is_integer()) return {};
  if (c.Is(kRelu)) return {Max(c[0], 0)};
  Expr best = c[0];
  for (size_t i = 1; i < c.node().num_inputs(); ++i) {
    best = Where(c.Is(kMax) ? best < c[i] : best > c[i], c[i], best);
  }
  return {best};
}

Exprs ModParts(Change& c) {
  const Expr a = c[0];
  const Expr b = c[1];
  if (!a.is_integer()) Refuse("Mod came with opset 10, and its parts would round floats");
  const Expr rest = a - a / b * b;
  if (c.Flag("fmod") || !IsSignedInteger(a.element())) return {rest};
  // Without comparisons, which the oldest opsets lack for integers. Small divisors cannot overflow.
  if (std::abs(b.number().value_or(kInfinite)) < 0x1p30 && BitWidth(a.element()) >= 32) {
    const Expr shifted = rest + b;
    return {shifted - shifted / b * b};
  }
  return {Where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)};
}

// Halves go to the even neighbour.
Exprs RoundParts(Change& c) {
  const Expr x = c[0];
  const Expr below = x.Op(kFloor);
  const Expr fraction = x - below;
  const Expr is_odd = (below * 0.5).Op(kFloor) * 2 < below;
  return {Where((fraction > 0.5) | (is_odd & ~(fraction < 0.5)), x.Op(kCeil), below)};
}

// By squaring. Only -1, 0 and 1 have powers past the 63rd, or negative ones other than 0.
Expr IntegerPower(const Expr& base, const Expr& exponent) {
  const auto multiply = [](const Expr& product, const Expr& factor) {
    return product ? product * factor : factor;
  };
  Expr product;
  Expr square = base;
  if (const auto known = exponent.number(); known >= 1 && exponent.rank() == 0) {
    for (int64_t rest = exponent.known().IntAt(0); rest > 0; rest /= 2) {
      if (rest % 2 == 1) product = multiply(product, square);
      if (rest > 1) square = square * square;
    }
    if (product) return product;
  }
  const Expr given = exponent.Cast(kInt64);
  Expr rest = Where((given < 0) | (given > 63), given % 2 + 62, given);
  for (int bit = 0; bit < 6; ++bit, rest = rest / 2) {
    product = multiply(product, Where(Equal(rest % 2, 1), square, base.Like(1)));
    square = square * square;
  }
  return Where((given < 0) & ((base > 1) | (base < -1)), base.Like(0), product);
}

// Before opset 12, base and exponent are floats of one type. With a float among them, runtimes
// compute the power in float64.
Exprs PowOneType(Change& c) {
  const Expr base = c[0];
  const Expr exponent = c[1];
  if (base.is_integer() && exponent.is_integer()) return {IntegerPower(base, exponent)};
  if (base.element() == exponent.element()) return {};
  if (const std::optional<double> number = exponent.number();
      number && !base.is_integer() && base.Like(*number).number() == number) {
    return c.Rebuild({base, exponent.CastLike(base)});
  }
  return {c.Rebuild({base.Cast(kFloat64), exponent.Cast(kFloat64)})[0].CastLike(base)};
}

// Of two int64 that are not negative, and have at most `width` bits.
Expr CommonBits(const Expr& a, const Expr& b, int width) {
  Shape powers(width);
  for (int bit = 0; bit < width; ++bit) powers[bit] = int64_t{1} << bit;
  const Expr weights = a.site().Ints(powers);
  const auto bits = [&](const Expr& x) { return x.Trailing(1) / weights % 2; };
  return (bits(a) * bits(b)).Op(kMatMul, {weights.Unsqueeze({1})}).Squeeze({-1});
}

Exprs BitwiseParts(Change& c) {
  const Expr a = c[0].Cast(kInt64);
  if (c.Is(kBitwiseNot)) return {(-1 - a).CastLike(c[0])};
  c.Slow("it works on each bit as an int64");
  const Expr b = c[1].Cast(kInt64);
  Expr both;
  if (const int width = BitWidth(c[0].element()); width < 64) {
    const Expr range = c.Int(int64_t{1} << width);
    both = CommonBits(a % range, b % range, width);
  } else {
    const auto sign_bit = [&](const Expr& is_set) {
      return Where(is_set, c.Int(-kLastIndex - 1), c.Int(0));
    };
    both = CommonBits(a - sign_bit(a < 0), b - sign_bit(b < 0), 63) + sign_bit((a < 0) & (b < 0));
  }
  if (c.Is(kBitwiseAnd)) return {both.CastLike(c[0])};
  return {((a - both) + (c.Is(kBitwiseOr) ? b : b - both)).CastLike(c[0])};
}

// Counts with NonZero, which opset 9 has.
Exprs RangeParts(Change& c) {
  const Expr start = c[0].Scalar();
  const Expr step = c[2].Scalar();
  const Expr length = c[1].Scalar() - start;
  Expr count;
  if (start.is_integer()) {
    count = length / step;
    count = count.Cast(kInt64) + (length - count * step).Cast(kBool).Cast(kInt64);
    const double way = step.number().value_or(0);
    const Expr is_empty = way > 0   ? length < 0
                          : way < 0 ? length > 0
                                    : (length < 0).Op(kXor, {step < 0});
    count = Where(is_empty, c.Int(0), count);
  } else {
    count = Max((length.Cast(kFloat64) / step.Cast(kFloat64)).Op(kCeil).Cast(kInt64), 0);
  }
  const std::optional<double> known = count.number();
  // Up to this many, the numbers take less room than their recipe would take time.
  constexpr double kLongestList = 1 << 16;
  const Expr steps =
      known && *known <= kLongestList
          ? c.Ints(Span(0, static_cast<int64_t>(*known)))
          : count.Unsqueeze({0})
                .Op(kConstantOfShape, {}, {{"value", Tensor::Vector(std::vector{1.0F})}})
                .Op(kNonZero)
                .Squeeze({0});
  return {steps.CastLike(start) * step + start};
}

// Only the 16-bit floats that came with it heed `stash_type`.
Exprs RangeStash(Change& c) {
  if (!c[0].Is(kFloat16) && !c[0].Is(kBFloat16)) return c.Without({"stash_type"});
  const ElementType stash = c.TypeOr("stash_type", kFloat32);
  return {c.Rebuild({c[0].Cast(stash), c[1].Cast(stash), c[2].Cast(stash)}, {{"stash_type", {}}})[0]
              .CastLike(c[0])};
}

}  // namespace

void AddArithmeticRules(RuleSet& rules) {
  AddRule(rules, "variadic-broadcast", VariadicBroadcast);
  AddRule(rules, "test-as-comparison", TestAsComparison);
  AddRule(rules, "or-equal-parts", OrEqualParts);
  AddRule(rules, "equal-by-order", EqualByOrder);
  AddRule(rules, "integer-extremes", IntegerExtremes);
  AddRule(rules, "mod-parts", ModParts);
  AddRule(rules, "round-parts", RoundParts);
  AddRule(rules, "pow-one-type", PowOneType);
  AddRule(rules, "bitwise-parts", BitwiseParts);
  AddRule(rules, "range-parts", RangeParts);
  AddRule(rules, "range-stash", RangeStash);
}

}  // namespace tenon::onnx::opsets
