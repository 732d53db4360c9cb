// Arithmetic, comparisons and logic, element by element. They serve Python numbers too.

#include <cmath>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

struct Pair {
  Expr a;
  Expr b;
};

Pair CastBoth(Call& c, ElementType type) { return {c.As("self", type), c.As("other", type)}; }
Pair Operands2(Call& c) { return CastBoth(c, c.ResultType({"self", "other"})); }
Pair Compared(Call& c) { return CastBoth(c, c.Promoted({"self", "other"})); }
Pair RealOperands(Call& c) { return CastBoth(c, c.Floating(c.ResultType({"self", "other"}))); }

// Products and quotients read a single second operand in float32. Sums and comparisons round it to
// the type of the first.
void KeepPrecisionOfFactor(Call& c) {
  const ElementType type = c.ResultType({"self", "other"});
  const Expr factor = c["other"];
  if (!IsHalf(type) || factor.element() == type || factor.type().num_elements() != 1) return;
  if (!factor.number() || c.As("other", type).number() != factor.number()) c.ComputeInFloat32();
}

Expr Truncate(const Expr& x) {
  return x.is_float() ? Where(Less(x.Like(0), x), x.Op(kFloor), x.Op(kCeil)) : x;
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
  if (c["other"].type().num_elements() != 1) {
    const auto [a, b] = Operands2(c);
    if (a.is_float()) return FloorDivide(a.Widened(), b.Widened()).Cast(a.element());
  }
  c.ComputeInFloat32();
  const auto [a, b] = Operands2(c);
  // These forms keep sizes readable to shape inference. The second could overflow on other numbers.
  if (c.IsAtLeast(a, 0) && c.IsAtLeast(b, 0)) return a / b;
  const bool is_size = a.element() == kInt64 &&
                       (IsNumber(c.output_type()) || c.facts().contents(*a.value()).has_value());
  return is_size ? (a - Remainder(a, b)) / b : FloorDivide(a, b);
}

Expr Divide(Call& c) {
  const std::string_view mode = c.String("rounding_mode");
  if (mode == "floor") return FloorDivision(c);
  Require(mode.empty() || mode == "trunc", "its rounding mode is unknown");
  // With one divisor, the quotient is not rounded before it is truncated.
  if (!mode.empty() && c["other"].type().num_elements() == 1) c.ComputeInFloat32();
  KeepPrecisionOfFactor(c);
  const auto [a, b] = mode.empty() ? RealOperands(c) : Operands2(c);
  return mode.empty() ? a / b : Truncate(a / b);
}

Expr JoinLists(Call& c) {
  if (!c.ItemType("a").is_tensor()) return Concat({c.WholeList("a"), c.WholeList("b")});
  const bool appends = c.HasKnownLength("b");
  const Exprs items = c.Items(appends ? "b" : "a");
  Expr sequence = c.WholeList(appends ? "a" : "b");
  Type item_type = c.ItemType(appends ? "a" : "b");
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    const Expr position = appends ? Expr() : c.Constant(Tensor::Scalar(i));
    sequence = sequence.Op(kSequenceInsert, {items[i], position});
    item_type = Join(item_type, items[i].type());
  }
  return sequence.Known(c.builder().context().ListType(item_type));
}

// b * alpha is not rounded, and so cannot overflow.
Expr Sum(Call& c) {
  auto [a, b] = Operands2(c);
  const Expr alpha = c.As("alpha", a.element(), 1);
  if (a.is_bool() && c.name() == "add") return a | (b & alpha);
  if (c.name() == "rsub") std::swap(a, b);
  const OpName& op = c.name() == "add" ? kAdd : kSub;
  if (alpha.number() == 1) return a.Op(op, {b});
  return a.Widened().Op(op, {b.Widened() * alpha.Widened()}).Cast(a.element());
}

// 2^count, for a count from 0 to `most`. It wraps as integers do, and from the type's width on is
// 0.
Expr PowerOfTwo(const Expr& count, int64_t most) {
  Shape powers;
  for (int64_t i = 0; i <= most; ++i) {
    powers.push_back(i < BitWidth(count.element()) ? static_cast<int64_t>(uint64_t{1} << i) : 0);
  }
  return count.Constant(Tensor::Vector(powers)).Gather(0, count).Cast(count.element());
}

// A count that is negative or too large shifts all bits out.
Expr Shift(Call& c) {
  const auto [given, by] = Operands2(c);
  Require(IsInteger(given.element()), "only integers can be shifted");
  const ElementType type = given.element() == kInt64 ? kInt64 : kInt32;
  const int64_t bits = BitWidth(type);
  const Expr a = given.Cast(type);
  const Expr b = by.Cast(type);
  const Expr all = b.Like(static_cast<double>(bits));
  const Expr count = Where(IsNegative(b), all, Minimum(b, all));
  if (c.name() == "__lshift__" || c.name() == "bitwise_left_shift") {
    return (a * PowerOfTwo(count, bits)).Cast(given.element());
  }
  // The largest power of two that is positive leaves one bit to shift.
  const Expr most = all - 2;
  const Expr shifted = FloorDivide(a, PowerOfTwo(Minimum(count, most), bits - 2));
  const Expr is_all = Less(most, count);
  if (is_all.integer() == 0 && is_all.is_scalar()) return shifted.Cast(given.element());
  return Where(is_all, 0 - IsNegative(a).Cast(type), shifted).Cast(given.element());
}

// By squaring, since Pow goes through double and loses digits.
Expr IntegerPower(const Expr& base, const Expr& exponent) {
  const std::optional<int64_t> known = exponent.is_scalar() ? exponent.integer() : std::nullopt;
  if (known >= 0) {
    Expr power;
    Expr square = base;
    for (int64_t rest = *known; rest > 0; rest /= 2, square = square * square) {
      if (rest % 2 == 1) power = power ? power * square : square;
    }
    return power ? power : base.Like(1).Fill(base.ShapeOf());
  }
  const int64_t bits = BitWidth(base.element());
  if (base.is_scalar() && base.integer() == 2 && bits >= 32) {
    const Expr all = base.Like(static_cast<double>(bits));
    return PowerOfTwo(Where(IsNegative(exponent), all, Minimum(exponent, all)), bits);
  }
  Expr power = base.Like(1);
  Expr square = base;
  Expr rest = exponent;
  for (int64_t bit = 0; bit < bits; ++bit, rest = rest / 2, square = square * square) {
    power = Where(IsZero(Remainder(rest, rest.Like(2))), power, square * power);
  }
  // The reciprocal of any but 1 and -1 rounds to 0.
  return Where(IsNegative(exponent) & Not(Equal(Abs(base), base.Like(1))), base.Like(0), power);
}

Expr Power(Call& c) {
  ElementType type = c.ResultType({"self", "exponent|b"});
  if (IsNumber(c.output_type())) type = c.Floating(type);
  const Expr a = c.As("self", type);
  const Expr b = c.As("exponent|b", type);
  if (a.is_bool()) return a | Not(b);
  if (!a.is_float()) return IntegerPower(a, b);
  // ATen takes a root for these numbers, which differs at minus infinity.
  const bool is_root = !c.IsTensor("exponent|b") && a.element() != kFloat16;
  if (is_root && b.number() == 0.5) return a.Op(kSqrt);
  if (is_root && b.number() == -0.5) return a.Op(kSqrt).Op(kReciprocal);
  return a.Op(kPow, {b});
}

Expr Clamp(Call& c) {
  Expr x = c.As("self", c.ResultType({"self", "min", "max"}));
  const auto bound = [&](Arg arg) { return c.Has(arg) ? c.As(arg, x.element()) : Expr(); };
  const Expr min = bound("min");
  const Expr max = bound("max");
  const auto is_plain = [](const Expr& e) {
    return e && e.is_scalar() && e.number() && !std::isnan(*e.number());
  };
  // With one bound, Clip would turn an infinity into the largest finite number. It ignores a NaN.
  if (x.is_float() && is_plain(min) && is_plain(max)) return x.Op(kClip, {min, max});
  if (min) x = Maximum(x, min);
  return max ? Minimum(x, max) : x;
}

Expr Bitwise(Call& c, const OpName& on_bools, const OpName& on_integers) {
  const auto [a, b] = Operands2(c);
  // Before ONNX had these for integers, a remainder can still keep the low bits.
  const int64_t mask = a.is_bool() || !b.is_scalar() ? 0 : b.integer().value_or(0);
  if (on_integers == kBitwiseAnd && a.opset() < 18 && mask > 0 && mask < kToTheEnd &&
      (mask & (mask + 1)) == 0) {
    return Remainder(a.Cast(kInt64), a.Constant(Tensor::Scalar(mask + 1))).Cast(a.element());
  }
  return a.Op(a.is_bool() ? on_bools : on_integers, {b});
}

// Rounding leaves integers as they are.
Expr Rounded(Call& c, const OpName& op) {
  return c["self"].is_float() ? c["self"].Op(op) : c["self"];
}

Expr Round(Call& c) {
  const int64_t decimals = c.Int("decimals", 0);
  if (decimals == 0) return Rounded(c, kRound);
  Require(c["self"].is_float(), "an integer has no decimals");
  c.ComputeInFloat32();
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  return decimals > 0 ? (c["self"] * scale).Op(kRound) / scale
                      : (c["self"] / scale).Op(kRound) * scale;
}

// It is 0 for NaN, unlike Sign, which ONNX Runtime also gets wrong for large integers.
Expr SignOf(Call& c) {
  const Expr x = c["self"];
  if (x.is_bool()) return x;
  return Less(x.Like(0), x).Cast(x.element()) - IsNegative(x).Cast(x.element());
}

Expr NanToNum(Call& c) {
  const Expr x = c["self"];
  if (!x.is_float()) return x;
  const double largest = x.element() == kFloat64   ? std::numeric_limits<double>::max()
                         : x.element() == kFloat32 ? std::numeric_limits<float>::max()
                         : x.element() == kFloat16 ? 65504
                                                   : 0x1.FEp127;
  const Expr low = Where(Equal(x, x.Like(-kInfinity)), c.As("neginf", x.element(), -largest), x);
  const Expr high = Where(Equal(x, x.Like(kInfinity)), c.As("posinf", x.element(), largest), low);
  return Where(x.Op(kIsNaN), c.As("nan", x.element(), 0), high);
}

void AddUnary(Lowerings& table) {
  table.Add("abs prim::abs", [](Call& c) { return c["self"].Op(kAbs); });
  table.Add("neg", [](Call& c) { return c["self"].Op(kNeg); });
  table.Add("sign sgn", SignOf);
  table.Add("floor", [](Call& c) { return Rounded(c, kFloor); });
  table.Add("ceil", [](Call& c) { return Rounded(c, kCeil); });
  table.Add("round", Round);
  table.Add("trunc", [](Call& c) { return Truncate(c["self"]); });
  table.Add("frac", [](Call& c) { return c["self"] - Truncate(c["self"]); });
  table.Add("square", [](Call& c) {
    const Expr x = c["self"].is_bool() ? c.As("self", kInt64) : c["self"];
    return x * x;
  });
  table.Add("isnan", [](Call& c) { return c.Real("self").Op(kIsNaN); });
  table.Add("isinf", [](Call& c) { return IsInfinite(c.Real("self")); });
  table.Add("isposinf isneginf", [](Call& c) {
    return Equal(c.Real("self"),
                 c.Real("self").Like(c.name() == "isposinf" ? kInfinity : -kInfinity));
  });
  table.Add("isfinite",
            [](Call& c) { return Less(c.Real("self").Op(kAbs), c.Real("self").Like(kInfinity)); });
  table.Add("nan_to_num", NanToNum);
}

void AddLogic(Lowerings& table) {
  table.Add("eq ne", [](Call& c) {
    const auto [a, b] = Compared(c);
    return c.name() == "eq" ? Equal(a, b) : Not(Equal(a, b));
  });
  table.Add("lt gt", [](Call& c) {
    const auto [a, b] = Compared(c);
    return c.name() == "lt" ? Less(a, b) : Less(b, a);
  });
  table.Add("le ge", [](Call& c) {
    const auto [a, b] = Compared(c);
    return c.name() == "le" ? LessOrEqual(a, b) : LessOrEqual(b, a);
  });
  table.Add("logical_not __not__", [](Call& c) { return Not(c.As("self", kBool)); });
  table.Add("logical_and", [](Call& c) { return c.As("self", kBool) & c.As("other", kBool); });
  table.Add("logical_or", [](Call& c) { return c.As("self", kBool) | c.As("other", kBool); });
  table.Add("logical_xor",
            [](Call& c) { return c.As("self", kBool).Op(kXor, {c.As("other", kBool)}); });
  table.Add("bitwise_not",
            [](Call& c) { return c["self"].is_bool() ? Not(c["self"]) : -1 - c["self"]; });
  table.Add("__and__ bitwise_and", [](Call& c) { return Bitwise(c, kAnd, kBitwiseAnd); });
  table.Add("__or__ bitwise_or", [](Call& c) { return Bitwise(c, kOr, kBitwiseOr); });
  table.Add("__xor__ bitwise_xor", [](Call& c) { return Bitwise(c, kXor, kBitwiseXor); });
  table.Add("__lshift__ __rshift__ bitwise_left_shift bitwise_right_shift", Shift);
  table.Add("masked_fill", [](Call& c) {
    return Where(c.As("mask", kBool), c.As("value", c["self"].element()), c["self"]);
  });
}

}  // namespace

// From the nearer end, so that a weight of 0 or 1 gives that end.
Expr Lerp(const Expr& start, const Expr& end, const Expr& weight) {
  const Expr from_start = start + (end - start) * weight;
  const Expr from_end = end - (end - start) * (1 - weight);
  const Expr is_near_start = Less(Abs(weight), weight.Like(0.5));
  if (is_near_start.number()) return is_near_start.integer() == 1 ? from_start : from_end;
  return Where(is_near_start, from_start, from_end);
}

Expr Remainder(const Expr& a, const Expr& b) {
  if (!a.is_float()) return a.Op(kMod, {b});
  const Expr fmod = Fmod(a, b);
  return Where(SignsDiffer(fmod, b), fmod + b, fmod);
}

// Not floor(a / b): 1 // 0.1 is 9.
Expr FloorDivide(const Expr& a, const Expr& b) {
  if (!a.is_float()) {
    const Expr truncated = a / b;
    if (!IsSignedInteger(a.element())) return truncated;
    const Expr is_above =
        b.integer() > 0 ? Less(a, truncated * b) : SignsDiffer(a - truncated * b, b);
    return truncated - is_above.Cast(a.element());
  }
  const Expr fmod = Fmod(a, b);
  const Expr quotient = ((a - fmod) / b).Op(kRound) - SignsDiffer(fmod, b).Cast(a.element());
  return b.number().value_or(0) != 0 ? quotient : Where(IsZero(b), a / b, quotient);
}

void AddArithmetic(Lowerings& table) {
  AddUnary(table);
  AddLogic(table);
  table.Add("add", [](Call& c) { return c.IsList("self") ? JoinLists(c) : Sum(c); });
  table.Add("sub rsub", Sum);
  table.Add("mul", [](Call& c) {
    KeepPrecisionOfFactor(c);
    const auto [a, b] = Operands2(c);
    return a.is_bool() ? a & b : a * b;
  });
  table.Add("div", Divide);
  table.Add("floor_divide floordiv", FloorDivision);
  table.Add("remainder fmod", [](Call& c) {
    const auto [a, b] = Operands2(c);
    return c.name() == "fmod" ? Fmod(a, b) : Remainder(a, b);
  });
  table.Add("pow", Power);
  table.Add("maximum prim::max minimum prim::min", [](Call& c) {
    const auto [a, b] = Operands2(c);
    return c.name().starts_with("max") ? Maximum(a, b) : Minimum(a, b);
  });
  table.Add("fmax fmin", [](Call& c) {
    const auto [a, b] = Operands2(c);
    const Expr extreme = c.name() == "fmax" ? Maximum(a, b) : Minimum(a, b);
    return a.is_float() ? Where(IsNaN(a), b, Where(IsNaN(b), a, extreme)) : extreme;
  });
  table.Add("clamp clamp_min clamp_max", Clamp);
  table.AddInFloat32("addcmul addcdiv", [](Call& c) {
    const ElementType type = c.ResultType({"self", "tensor1", "tensor2"});
    const auto operand = [&](Arg arg) {
      return c.Rounded(arg, {"self", "tensor1", "tensor2"}).Cast(type);
    };
    const Expr scaled = operand("tensor1") * c.As("value", type);
    return operand("self") +
           (c.name() == "addcmul" ? scaled * operand("tensor2") : scaled / operand("tensor2"));
  });
  table.AddInFloat32("lerp", [](Call& c) {
    const ElementType type = c.ResultType({"self", "end"});
    return Lerp(c.As("self", type), c.As("end", type), c.As("weight", type));
  });
  table.Add("__range_length", [](Call& c) {
    const Expr gap = c["lo"] - c["hi"];
    return Maximum(0 - (gap - Remainder(gap, c["step"])) / c["step"], c["lo"].Like(0));
  });
  table.Add("__derive_index", [](Call& c) { return c["start"] + c["index"] * c["step"]; });
}

}  // namespace tenon::torch
