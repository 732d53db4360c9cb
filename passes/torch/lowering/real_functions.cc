// Functions of real numbers. Those that ONNX lacks are built to be accurate over their whole range.

#include <cmath>
#include <numbers>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// sin -> Sin
Expr RealFunction(Call& c) {
  Require(!c.Takes("b"), "a logarithm to another base is not supported");
  std::string name(c.name());
  name[0] = static_cast<char>(name[0] - 'a' + 'A');
  return c.Real("self").Op(OpName(name));
}

Expr RealOperand(Call& c, Arg arg) {
  return c.Rounded(arg, {"self", "other"}).Cast(c.Floating(c.ResultType({"self", "other"})));
}

// `value`, without its constant factors and casts.
const Value* Unscaled(const Value* value) {
  for (const Node* node = value->producer(); node != nullptr; node = value->producer()) {
    const bool is_product = node->Is(kMul) || node->Is(kDiv) || node->Is("aten::mul");
    const bool is_scaled =
        is_product && node->num_inputs() == 2 && node->input(1).constant() != nullptr;
    if (!is_scaled && !node->Is(kCast)) break;
    value = &node->input(0);
  }
  return value;
}

// Whether the result only goes into a product with the operand, as in x * (1 + erf(x / c)).
bool IsGate(const Node& node) {
  const Value* value = &node.output();
  while (value->has_one_use()) {
    const Use& use = *value->uses().begin();
    const Node& user = use.user();
    if ((!user.Is("aten::add") && !user.Is("aten::mul")) || user.num_inputs() < 2 ||
        user.num_outputs() != 1 || use.index() > 1) {
      break;
    }
    if (Unscaled(&user.input(1 - use.index())) == Unscaled(&node.input(0))) return true;
    value = &user.output();
  }
  return false;
}

// ONNX Runtime's is 1 for NaN. A spelt-out Gelu gets its NaN anyway, and keeps the form that fuses.
Expr Erf(Call& c) {
  const Expr x = c.Real("self");
  return !c["self"].is_float() || IsGate(c.node()) ? x.Op(kErf) : Where(IsNaN(x), x, x.Op(kErf));
}

// 1 - erf(z) cancels. For z >= 0 it is t * exp(p(t) - z^2) with t = 2 / (2 + z), where p is smooth.
Expr Erfc(Call& c) {
  // A least-squares fit, within 1.3e-7 as far as the result is above 0 in float32.
  constexpr double kFit[] = {0.144649606,   -0.679728222,    1.1552827,   -0.696022872,
                             -0.0788807582, -0.000428904733, 0.035544633, 0.386357941,
                             0.998676673,   -1.26545075};
  const Expr x = c.Real("self");
  Require(x.element() == kFloat32, "ONNX cannot compute it to the precision of float64");
  const Expr t = 2 / (Abs(x) + 2);
  Expr fit = x.Like(kFit[0]);
  for (const double coefficient : std::span(kFit).subspan(1)) fit = t * fit + coefficient;
  const Expr tail = t * (fit - x * x).Op(kExp);
  return Where(IsZero(x), x.Like(1), Where(IsNegative(x), 2 - tail, tail));
}

Expr UnitWithSignOf(const Expr& x) { return Where(HasSignBit(x), x.Like(-1), x.Like(1)); }

Expr Atan2(Call& c) {
  const Expr y = RealOperand(c, "self");
  const Expr x = RealOperand(c, "other");
  // 0 / 0 counts as 0, and the ratio of two infinities as 1.
  const Expr slope = Where(Equal(Abs(y), Abs(x)), Not(IsZero(y)).Cast(y.element()), Abs(y / x));
  const Expr angle = slope.Op(kAtan);
  return Where(HasSignBit(x), std::numbers::pi - angle, angle) * UnitWithSignOf(y);
}

// Squares of float32 do not overflow in float64. Those of float64 are scaled, which loses nothing.
Expr Hypot(Call& c) {
  const ElementType type = c.Floating(c.ResultType({"self", "other"}));
  const Expr a = RealOperand(c, "self").Cast(kFloat64);
  const Expr b = RealOperand(c, "other").Cast(kFloat64);
  Expr scale = a.Like(1);
  if (type == kFloat64) {
    const Expr larger = Maximum(Abs(a), Abs(b));
    scale = Where(Less(a.Like(0x1p500), larger), a.Like(0x1p-600),
                  Where(Less(larger, a.Like(0x1p-500)), a.Like(0x1p600), scale));
  }
  const auto square = [](const Expr& x) { return x * x; };
  const Expr length = (square(a * scale) + square(b * scale)).Op(kSqrt) / scale;
  return Where(IsInfinite(a) | IsInfinite(b), a.Like(kInfinity), length).Cast(type);
}

// A negative epsilon is none, and one above 0.5 makes bounds that cross.
Expr Logit(Call& c) {
  Expr x = c.Real("self");
  if (c.Float("eps", -1) >= 0) {
    const Expr low = x.Like(c.Float("eps"));
    x = Where(Less(x, low), low, Minimum(x, 1 - low));
  }
  return (x / (1 - x)).Op(kLog);
}

Expr Sinc(Call& c) {
  const Expr angle = c.Real("self") * std::numbers::pi;
  return Where(IsZero(angle), angle.Like(1), angle.Op(kSin) / angle);
}

Expr LogAddExp2(Call& c) {
  const Expr a = RealOperand(c, "self");
  const Expr b = RealOperand(c, "other");
  const Expr gap = Where(Equal(a, b), a.Like(0), Abs(a - b));
  return Maximum(a, b) + Log1p(a.Like(0.5).Op(kPow, {gap})) / std::numbers::ln2;
}

// The mantissa, from 0.5 to below 1, and the exponent. A logarithm finds it, give or take 1.
Exprs MantissaAndExponent(Call& c) {
  Require(c.IsTensor("self"), "it needs a tensor");
  const Expr x = c.As("self", kFloat64);
  const Expr is_plain = Less(x.Like(0), Abs(x)) & Less(Abs(x), x.Like(kInfinity));
  const Expr guess = Where(is_plain, (Abs(x).Op(kLog) / std::numbers::ln2).Op(kRound), x.Like(0));
  // In two steps, since the whole power may overflow.
  const Expr half = (guess / 2).Op(kFloor);
  const Expr near_one = x * x.Like(0.5).Op(kPow, {half}) * x.Like(0.5).Op(kPow, {guess - half});
  const Expr excess = (is_plain & LessOrEqual(x.Like(1), Abs(near_one))).Cast(kFloat64);
  return {(near_one / (excess + 1)).Cast(c["self"].element()), (guess + excess).Cast(kInt32)};
}

Expr IsClose(Call& c) {
  const Expr a = c.Real("self");
  const Expr b = c.Real("other");
  const Expr gap = Abs(a - b);
  const Expr is_close =
      Equal(c["self"], c["other"]) |
      (Less(gap, a.Like(kInfinity)) & LessOrEqual(gap, Abs(b * c.Float("rtol")) + c.Float("atol")));
  return c.Bool("equal_nan") ? is_close | (IsNaN(a) & IsNaN(b)) : is_close;
}

}  // namespace

Expr HasSignBit(const Expr& x) { return IsNegative(x) | IsNegative(1 / x); }

Expr LogAddExp(const Expr& a, const Expr& b) {
  const Expr gap = Where(Equal(a, b), a.Like(0), Minimum(a, b) - Maximum(a, b));
  return Maximum(a, b) + Log1p(gap.Op(kExp));
}

Expr XLogY(const Expr& x, const Expr& y) {
  return Where(IsZero(x) & Not(IsNaN(y)), x.Like(0), x * y.Op(kLog));
}

// tanh(x / 2) is (e^x - 1) / (e^x + 1).
Expr Expm1(const Expr& x) { return (x * 0.5).Op(kTanh) * (x.Op(kExp) + 1); }

// The sum keeps only a part of x, and the ratio makes up for the rest.
Expr Log1p(const Expr& x) {
  const Expr sum = x + 1;
  const Expr kept = sum - 1;
  return Where(Less(x.Like(0), Abs(kept)) & Less(sum, x.Like(kInfinity)), sum.Op(kLog) * (x / kept),
               x);
}

void AddRealFunctions(Lowerings& table) {
  table.Add("exp log sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh reciprocal",
            RealFunction);
  table.Add("erf", Erf);
  table.Add("exp2", [](Call& c) { return c.Real("self").Like(2).Op(kPow, {c.Real("self")}); });
  table.AddInFloat32("rsqrt", [](Call& c) { return c.Real("self").Op(kSqrt).Op(kReciprocal); });
  table.AddInFloat32("erfc", Erfc);
  table.AddInFloat32("expm1", [](Call& c) { return Expm1(c.Real("self")); });
  table.AddInFloat32("log1p", [](Call& c) { return Log1p(c.Real("self")); });
  // In double, a power of the base gives a whole number, which a later floor counts on.
  table.AddInFloat32("log2 log10", [](Call& c) {
    const double base = c.name() == "log2" ? std::numbers::ln2 : std::numbers::ln10;
    return (c.As("self", kFloat64).Op(kLog) / base).Cast(c.Floating(c["self"].element()));
  });
  table.AddInFloat32("deg2rad", [](Call& c) { return c.Real("self") * (std::numbers::pi / 180); });
  table.AddInFloat32("rad2deg", [](Call& c) { return c.Real("self") * (180 / std::numbers::pi); });
  table.Add("signbit", [](Call& c) { return HasSignBit(c.Real("self")); });
  table.Add("copysign", [](Call& c) {
    return Abs(RealOperand(c, "self")) * UnitWithSignOf(RealOperand(c, "other"));
  });
  table.AddInFloat32("atan2", Atan2);
  table.AddInFloat32("hypot", Hypot);
  table.AddInFloat32("logaddexp", [](Call& c) {
    return LogAddExp(RealOperand(c, "self"), RealOperand(c, "other"));
  });
  table.AddInFloat32("logaddexp2", LogAddExp2);
  table.AddInFloat32("logit", Logit);
  table.AddInFloat32("sinc", Sinc);
  table.AddInFloat32(
      "xlogy", [](Call& c) { return XLogY(RealOperand(c, "self"), RealOperand(c, "other")); });
  table.AddInFloat32("special_xlog1py", [](Call& c) {
    const Expr x = RealOperand(c, "self");
    const Expr y = RealOperand(c, "other");
    return Where(IsZero(x) & Not(IsNaN(y)), x.Like(0), x * Log1p(y));
  });
  table.AddInFloat32("special_entr", [](Call& c) {
    const Expr x = c.Real("self");
    return Where(IsNegative(x), x.Like(-kInfinity), 0 - XLogY(x, x));
  });
  table.AddInFloat32("special_spherical_bessel_j0", [](Call& c) {
    const Expr x = c.Real("self");
    return Where(IsInfinite(x), x.Like(0), Where(IsZero(x), x.Like(1), x.Op(kSin) / x));
  });
  table.Add("float_power",
            [](Call& c) { return c.As("self", kFloat64).Op(kPow, {c.As("exponent", kFloat64)}); });
  table.AddInFloat32("ldexp", [](Call& c) {
    const Expr exponent = c.Real(1);
    const ElementType type = c.Floating(c.Promoted({0, 1}));
    return c.As(0, type) * exponent.Like(2).Op(kPow, {exponent}).Cast(type);
  });
  table.Add("frexp", MantissaAndExponent);
  table.Add("heaviside", [](Call& c) {
    const Expr x = c["self"];
    return Where(IsZero(x), c.As("values", x.element()), Less(x.Like(0), x).Cast(x.element()));
  });
  table.Add("isclose", IsClose);
}

}  // namespace tenon::torch
