// Arithmetic, comparisons and logic, element by element. They serve Python numbers too.

#include <numbers>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

struct Pair {
  Expr a;
  Expr b;
};

Pair CastBoth(Call& c, ElementType type) { return {c.As(0, type), c.As(1, type)}; }
Pair Operands2(Call& c) { return CastBoth(c, c.ResultType({0, 1})); }
Pair Compared(Call& c) { return CastBoth(c, c.Promoted({0, 1})); }
Pair RealOperands(Call& c) { return CastBoth(c, c.Floating(c.ResultType({0, 1}))); }

Expr IsNegative(const Expr& x) { return Less(x, x.Like(0)); }
Expr IsZero(const Expr& x) { return Equal(x, x.Like(0)); }

Expr Truncate(const Expr& x) {
  return x.is_float() ? Where(IsNegative(x), x.Op(kCeil), x.Op(kFloor)) : x;
}

// C's remainder. ONNX Runtime's own goes through double for integers, and loses digits.
Expr Fmod(const Expr& a, const Expr& b) {
  return a.is_float() ? a.Op(kMod, {b}, {{"fmod", 1}}) : a - a / b * b;
}

// Where C's remainder is not Python's.
Expr SignsDiffer(const Expr& fmod, const Expr& b) {
  return Not(IsZero(fmod)) & IsNegative(fmod).Op(kXor, {IsNegative(b)});
}

Expr FloorDivision(Call& c) {
  const auto [a, b] = Operands2(c);
  // Sizes need no correction, and stay readable to shape inference without it.
  return c.IsAtLeast(a, 0) && c.IsAtLeast(b, 0) ? a / b : FloorDivide(a, b);
}

Expr Divide(Call& c) {
  const std::string_view mode = c.String(2);
  if (mode == "floor") return FloorDivision(c);
  const auto [a, b] = mode.empty() ? RealOperands(c) : Operands2(c);
  Require(mode.empty() || mode == "trunc", "its rounding mode is unknown");
  return mode.empty() ? a / b : Truncate(a / b);
}

Expr JoinLists(Call& c) {
  if (!c.ItemType(0).is_tensor()) return Concat({c.WholeList(0), c.WholeList(1)});
  const size_t known = c.HasKnownLength(1) ? 1 : 0;
  const Exprs items = c.Items(known);
  Expr sequence = c.WholeList(1 - known);
  Type item_type = c.ItemType(1 - known);
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    const Expr position = known == 0 ? c.Constant(Tensor::Scalar(i)) : Expr();
    sequence = sequence.Op(kSequenceInsert, {items[i], position});
    item_type = Join(item_type, items[i].type());
  }
  return sequence.Known(c.builder().context().ListType(item_type));
}

Expr Add(Call& c) {
  if (c.IsList(0)) return JoinLists(c);
  const auto [a, b] = Operands2(c);
  const Expr alpha = c.As(2, a.element(), 1);
  return a.is_bool() ? a | (b & alpha) : a + b * alpha;
}

Expr Power(Call& c) {
  const auto [a, b] = IsNumber(c.output_type()) ? RealOperands(c) : Operands2(c);
  if (a.is_float() || a.opset() >= 12) return a.Op(kPow, {b});
  return a.Cast(kFloat64).Op(kPow, {b.Cast(kFloat64)}).Cast(a.element());
}

Expr Atan2(Call& c) {
  const auto [y, x] = RealOperands(c);
  const Expr angle = Where(IsZero(y) & IsZero(x), y.Like(0), (y / x).Op(kAtan));
  const Expr turn = Where(IsNegative(y), y.Like(-std::numbers::pi), y.Like(std::numbers::pi));
  return Where(IsNegative(x), angle + turn, angle);
}

Expr Clamp(Call& c, std::optional<size_t> low, std::optional<size_t> high) {
  Expr x = c.As(0, c.ResultType({0, low.value_or(0), high.value_or(0)}));
  const auto bound = [&](std::optional<size_t> i) {
    return i && c.Has(*i) ? c.As(*i, x.element()) : Expr();
  };
  const Expr min = bound(low);
  const Expr max = bound(high);
  const auto is_scalar = [](const Expr& e) { return e && e.has_rank() && e.rank() == 0; };
  // With one bound, Clip would turn an infinity into the largest finite number.
  if (x.is_float() && is_scalar(min) && is_scalar(max)) return x.Op(kClip, {min, max});
  if (min) x = Maximum(x, min);
  return max ? Minimum(x, max) : x;
}

Expr Bitwise(Call& c, const OpName& on_bools, const OpName& on_integers) {
  const auto [a, b] = Operands2(c);
  return a.Op(a.is_bool() ? on_bools : on_integers, {b});
}

Expr PowerOfTwo(const Expr& exponent) {
  const Expr real = exponent.Cast(kFloat64);
  return real.Like(2).Op(kPow, {real}).Cast(exponent.element());
}

// Rounding leaves integers as they are.
Expr Rounded(Call& c, const OpName& op) { return c[0].is_float() ? c[0].Op(op) : c[0]; }

Expr IsInfinite(const Expr& x) {
  return x.is_float() ? Equal(x.Op(kAbs), x.Like(kInfinity))
                      : x.Cast(kBool).Like(0).Fill(x.ShapeOf());
}

Expr NanToNum(Call& c) {
  const Expr x = c[0];
  if (!x.is_float()) return x;
  const double largest = x.element() == kFloat64   ? std::numeric_limits<double>::max()
                         : x.element() == kFloat32 ? std::numeric_limits<float>::max()
                         : x.element() == kFloat16 ? 65504
                                                   : 0x1.FEp127;
  const Expr low = Where(Equal(x, x.Like(-kInfinity)), c.As(3, x.element(), -largest), x);
  const Expr high = Where(Equal(x, x.Like(kInfinity)), c.As(2, x.element(), largest), low);
  return Where(x.Op(kIsNaN), c.As(1, x.element(), 0), high);
}

// sin -> Sin
Expr RealFunction(Call& c) {
  std::string name(c.name());
  name[0] = static_cast<char>(name[0] - 'a' + 'A');
  return c.Real(0).Op(OpName(name));
}

void AddUnary(Lowerings& table) {
  table.Add(
      "exp log sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf sigmoid "
      "reciprocal",
      "T", RealFunction);
  table.Add("abs prim::abs", "T", [](Call& c) { return c[0].Op(kAbs); });
  table.Add("neg", "T", [](Call& c) { return c[0].Op(kNeg); });
  table.Add("sign sgn", "T", [](Call& c) { return c[0].Op(kSign); });
  table.Add("floor", "T", [](Call& c) { return Rounded(c, kFloor); });
  table.Add("ceil", "T", [](Call& c) { return Rounded(c, kCeil); });
  table.Add("round", "T", [](Call& c) { return Rounded(c, kRound); });
  table.Add("trunc", "T", [](Call& c) { return Truncate(c[0]); });
  table.Add("frac", "T", [](Call& c) { return c[0] - Truncate(c[0]); });
  table.Add("square", "T", [](Call& c) { return c[0] * c[0]; });
  table.Add("rsqrt", "T", [](Call& c) { return c.Real(0).Op(kSqrt).Op(kReciprocal); });
  table.Add("erfc", "T", [](Call& c) { return 1 - c.Real(0).Op(kErf); });
  table.Add("exp2", "T", [](Call& c) { return c.Real(0).Like(2).Op(kPow, {c.Real(0)}); });
  table.Add("expm1", "T", [](Call& c) { return c.Real(0).Op(kExp) - 1; });
  table.Add("log1p", "T", [](Call& c) { return (c.Real(0) + 1).Op(kLog); });
  // In double, a power of the base gives a whole number, which a later floor counts on.
  table.Add("log2 log10", "T", [](Call& c) {
    const double base = c.name() == "log2" ? std::numbers::ln2 : std::numbers::ln10;
    return (c.As(0, kFloat64).Op(kLog) / base).Cast(c.Floating(c[0].element()));
  });
  table.Add("isnan", "T", [](Call& c) { return c.Real(0).Op(kIsNaN); });
  table.Add("isinf", "T", [](Call& c) { return IsInfinite(c[0]); });
  table.Add("isfinite", "T",
            [](Call& c) { return Less(c.Real(0).Op(kAbs), c.Real(0).Like(kInfinity)); });
  table.Add("nan_to_num", "T...", NanToNum);
}

void AddLogic(Lowerings& table) {
  table.Add("eq ne", "TT", [](Call& c) {
    const auto [a, b] = Compared(c);
    return c.name() == "eq" ? Equal(a, b) : Not(Equal(a, b));
  });
  table.Add("lt gt", "TT", [](Call& c) {
    const auto [a, b] = Compared(c);
    return c.name() == "lt" ? Less(a, b) : Less(b, a);
  });
  table.Add("le ge", "TT", [](Call& c) {
    const auto [a, b] = Compared(c);
    return c.name() == "le" ? LessOrEqual(a, b) : LessOrEqual(b, a);
  });
  table.Add("logical_not __not__", "T", [](Call& c) { return Not(c.As(0, kBool)); });
  table.Add("logical_and", "TT", [](Call& c) { return c.As(0, kBool) & c.As(1, kBool); });
  table.Add("logical_or", "TT", [](Call& c) { return c.As(0, kBool) | c.As(1, kBool); });
  table.Add("logical_xor", "TT", [](Call& c) { return c.As(0, kBool).Op(kXor, {c.As(1, kBool)}); });
  table.Add("bitwise_not", "T", [](Call& c) { return c[0].is_bool() ? Not(c[0]) : -1 - c[0]; });
  table.Add("__and__ bitwise_and", "TT", [](Call& c) { return Bitwise(c, kAnd, kBitwiseAnd); });
  table.Add("__or__ bitwise_or", "TT", [](Call& c) { return Bitwise(c, kOr, kBitwiseOr); });
  table.Add("__xor__ bitwise_xor", "TT", [](Call& c) { return Bitwise(c, kXor, kBitwiseXor); });
  table.Add("__lshift__ __rshift__", "TT", [](Call& c) {
    const auto [a, b] = Operands2(c);
    return c.name() == "__lshift__" ? a * PowerOfTwo(b) : FloorDivide(a, PowerOfTwo(b));
  });
  table.Add("masked_fill", "TTT",
            [](Call& c) { return Where(c.As(1, kBool), c.As(2, c[0].element()), c[0]); });
}

}  // namespace

Expr Remainder(const Expr& a, const Expr& b) {
  if (!a.is_float()) return a.Op(kMod, {b});
  const Expr fmod = Fmod(a, b);
  return Where(SignsDiffer(fmod, b), fmod + b, fmod);
}

// Not floor(a / b): 1 // 0.1 is 9.
Expr FloorDivide(const Expr& a, const Expr& b) {
  if (!a.is_float()) return IsSignedInteger(a.element()) ? (a - Remainder(a, b)) / b : a / b;
  const Expr fmod = Fmod(a, b);
  const Expr quotient = ((a - fmod) / b).Op(kRound) - SignsDiffer(fmod, b).Cast(a.element());
  return b.number().value_or(0) != 0 ? quotient : Where(IsZero(b), a / b, quotient);
}

void AddArithmetic(Lowerings& table) {
  AddUnary(table);
  AddLogic(table);
  table.Add("add", "TT.", Add);
  table.Add("sub rsub", "TT.", [](Call& c) {
    auto [a, b] = Operands2(c);
    if (c.name() == "rsub") std::swap(a, b);
    return a - b * c.As(2, a.element(), 1);
  });
  table.Add("mul multiply", "TT", [](Call& c) {
    const auto [a, b] = Operands2(c);
    return a.is_bool() ? a & b : a * b;
  });
  table.Add("div true_divide", "TT.", Divide);
  table.Add("floor_divide floordiv", "TT", FloorDivision);
  table.Add("remainder fmod", "TT", [](Call& c) {
    const auto [a, b] = Operands2(c);
    return c.name() == "fmod" ? Fmod(a, b) : Remainder(a, b);
  });
  table.Add("pow", "TT", Power);
  table.Add("hypot", "TT", [](Call& c) {
    const auto [a, b] = CastBoth(c, kFloat64);
    return (a * a + b * b).Op(kSqrt).Cast(c.ResultType({0, 1}));
  });
  table.Add("logaddexp", "TT", [](Call& c) {
    const auto [a, b] = RealOperands(c);
    const Expr gap = Where(Equal(a, b), a.Like(0), Minimum(a, b) - Maximum(a, b));
    return Maximum(a, b) + (gap.Op(kExp) + 1).Op(kLog);
  });
  table.Add("logit", "T.", [](Call& c) {
    Expr x = c.Real(0);
    if (c.Has(1)) x = x.Op(kClip, {x.Like(c.Float(1)), x.Like(1 - c.Float(1))});
    return (x / (1 - x)).Op(kLog);
  });
  table.Add("atan2", "TT", Atan2);
  table.Add("maximum prim::max minimum prim::min", "TT", [](Call& c) {
    const auto [a, b] = Operands2(c);
    return c.name().starts_with("max") ? Maximum(a, b) : Minimum(a, b);
  });
  table.Add("clamp clip", "TTT", [](Call& c) { return Clamp(c, 1, 2); });
  table.Add("clamp_min", "TT", [](Call& c) { return Clamp(c, 1, {}); });
  table.Add("clamp_max", "TT", [](Call& c) { return Clamp(c, {}, 1); });
  table.Add("addcmul addcdiv", "TTT.", [](Call& c) {
    const ElementType type = c.ResultType({0, 1, 2});
    const Expr scaled = c.As(1, type) * c.As(3, type, 1);
    return c.As(0, type) +
           (c.name() == "addcmul" ? scaled * c.As(2, type) : scaled / c.As(2, type));
  });
  table.Add("lerp", "TTT", [](Call& c) { return c[0] + (c[1] - c[0]) * c.As(2, c[0].element()); });
  table.Add("__range_length", "...",
            [](Call& c) { return Maximum(0 - FloorDivide(c[0] - c[1], c[2]), c[0].Like(0)); });
  table.Add("__derive_index", "...", [](Call& c) { return c[1] + c[0] * c[2]; });
}

}  // namespace tenon::torch
