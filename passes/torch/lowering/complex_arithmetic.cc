// Functions of complex numbers, element by element, and the ways into and out of them.

#include <array>
#include <cmath>
#include <numbers>

#include "passes/torch/lowering/complex.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// Larger whole exponents go through the logarithm.
constexpr double kMaxMultipliedPower = 64;

// As Call::Promoted, where a complex type counts as that of its parts.
ElementType CommonPartType(const Call& c, std::initializer_list<Arg> args) {
  if (const ElementType traced = c.output_type().element_type(); IsComplex(traced)) {
    return PartType(traced);
  }
  std::array<ElementType, 3> groups{};
  for (const Arg arg : args) {
    const Expr re = PartsOf(c, arg).re;
    const bool is_number = IsPythonNumber(c.Raw(arg));
    ElementType& group = groups[is_number ? 2 : re.is_scalar() ? 1 : 0];
    group = PromoteTypes(group, is_number ? kFloat32 : re.element());
  }
  const auto* first = std::ranges::find_if(groups, [](ElementType type) { return IsFloat(type); });
  return first != groups.end() ? *first : kFloat32;
}

std::array<Complex, 2> ComplexOperands(const Call& c) {
  const ElementType type = CommonPartType(c, {0, 1});
  return {PartsOf(c, 0).Cast(type), PartsOf(c, 1).Cast(type)};
}

Expr ExpandedToMeet(const Expr& x, const Expr& other) {
  return other.is_scalar() || SameShape(x.type(), other.type()) ? x : x.Expand(other.ShapeOf());
}

Complex ComplexSum(const Complex& a, const Complex& b, const OpName& op) {
  const Expr re = a.re.Op(op, {b.re});
  if (!b.im) return {re, a.im ? ExpandedToMeet(a.im, b.re) : Expr()};
  // 0 - 0 is not -0, which decides the sign of an angle.
  return {re, a.im ? a.im.Op(op, {b.im}) : ExpandedToMeet(re.Like(0).Op(op, {b.im}), a.re)};
}

// The divisor is scaled, so that its square cannot overflow.
Complex ComplexQuotient(const Complex& a, const Complex& b) {
  if (!b.im) return a.Map([&](const Expr& part) { return part / b.re; });
  const Expr size = Maximum(Abs(b.re), Abs(b.im));
  const auto scaled = [&](const Expr& part, double if_zero) {
    const Expr at_infinity = part.Op(kSign) * IsInfinite(part).Cast(part.element());
    return Where(IsZero(size), part.Like(if_zero),
                 Where(IsInfinite(size), at_infinity, part / size));
  };
  const Complex unit{scaled(b.re, 1), scaled(b.im, 0)};
  const Expr norm = unit.re * unit.re + unit.im * unit.im;
  return (a * unit.Conjugate()).Map([&](const Expr& part) { return part / norm / size; });
}

// Squares of float32 neither overflow nor vanish in float64.
Expr ComplexModulus(const Call& c, const Complex& z) {
  if (!z.im) return Abs(z.re);
  if (z.re.element() == kFloat64) return LowerAs(c, "aten::hypot", {z.re.value(), z.im.value()});
  const Complex wide = z.Cast(kFloat64);
  return (wide.re * wide.re + wide.im * wide.im).Op(kSqrt).Cast(z.re.element());
}

Expr ComplexAngle(const Call& c, const Complex& z) {
  return LowerAs(c, "aten::atan2", {z.ImOrZeros().value(), z.re.value()});
}

Complex FromPolar(const Expr& modulus, const Expr& angle) {
  return {modulus * CosineOf(angle), modulus * angle.Op(kSin)};
}

Complex ComplexLog(const Call& c, const Complex& z) {
  return {ComplexModulus(c, z).Op(kLog), ComplexAngle(c, z)};
}

// The larger part comes of a sum that does not cancel, and the smaller of that.
Complex ComplexRoot(const Call& c, const Complex& z) {
  const Expr larger = (ComplexModulus(c, z) * 0.5 + Abs(z.re) * 0.5).Op(kSqrt);
  const Expr smaller = Where(IsZero(larger), larger, Abs(z.im) / (larger * 2));
  const Expr im = Where(IsNegative(z.re), larger, smaller);
  return {Where(IsNegative(z.re), smaller, larger),
          LowerAs(c, "aten::copysign", {im.value(), z.im.value()})};
}

Complex ComplexPower(const Call& c, const Complex& base, const Complex& exponent) {
  const double known = exponent.im || !exponent.re.is_scalar() || !base.im
                           ? kInfinity
                           : exponent.re.number().value_or(kInfinity);
  const Complex one{base.re.Like(1), {}};
  if (known == 0.5) return ComplexRoot(c, base);
  if (known == 0) return {one.re.Fill(base.re.ShapeOf()), {}};
  if (std::abs(known) <= kMaxMultipliedPower && known == std::round(known)) {
    Complex power = one;
    Complex square = base;
    for (auto rest = static_cast<int>(std::abs(known)); rest > 0; rest /= 2) {
      if (rest % 2 == 1) power = square * power;
      square = square * square;
    }
    return known > 0 ? power : ComplexQuotient(one, power);
  }
  const Complex log = ComplexLog(c, base) * exponent;
  const Expr modulus = log.re.Op(kExp);
  return FromPolar(modulus, Where(IsZero(modulus), modulus, log.im));
}

Expr ComplexAddition(Call& c) {
  auto [a, b] = ComplexOperands(c);
  if (c.name() == "rsub") std::swap(a, b);
  if (c.Has("alpha")) b = b * PartsOf(c, "alpha").Cast(a.re.element());
  return ArithmeticResult(c, ComplexSum(a, b, c.name() == "add" ? kAdd : kSub));
}

// The operator on the moduli of its first operand.
Expr OfModuli(Call& c) {
  Require(!c.Has("dtype"), "a dtype is not supported for complex numbers");
  std::vector<Value*> operands = c.node().inputs().ToVector();
  operands[0] = ComplexModulus(c, PartsOf(c, 0)).value();
  return LowerAgain(c, operands, c.output_type());
}

// The operator on one part of its only complex operand.
Expr OfOnePart(const Call& c, const Expr& part) {
  std::vector<Value*> operands = c.node().inputs().ToVector();
  operands[0] = part.value();
  return LowerAgain(c, operands, c.output_type());
}

Expr RealOrComplex(const Complex& z) { return z.im ? FromParts(z) : z.re; }

}  // namespace

void AddComplexParts(Lowerings& table) {
  table.Add("real", [](Call& c) { return PartsOf(c, 0).re; });
  table.Add("imag", [](Call& c) { return PartsOf(c, 0).ImOrZeros(); });
  table.Add("conj _conj conj_physical _conj_physical",
            [](Call& c) { return RealOrComplex(PartsOf(c, 0).Conjugate()); });
  table.Add("_neg_view", [](Call& c) {
    return RealOrComplex(PartsOf(c, 0).Map([](const Expr& part) { return part.Op(kNeg); }));
  });
  table.Add("is_complex",
            [](Call& c) { return c.Constant(Tensor::Scalar(HoldsComplex(c.Raw(0)))); });
  table.Add("angle", [](Call& c) {
    if (HoldsComplex(c.Raw(0))) return ComplexAngle(c, PartsOf(c, 0));
    const Expr x = c.Real(0);
    return Where(IsNaN(x), x, Where(IsNegative(x), x.Like(std::numbers::pi), x.Like(0)));
  });
  table.Add("view_as_real", [](Call& c) { return Interleaved(PartsOf(c, 0)); });
  table.Add("view_as_complex", [](Call& c) {
    Require(!ProvablyDifferent(c[0].dim(-1), 2), "its last axis must have the size 2");
    return FromParts(Deinterleaved(c[0]));
  });
  table.Add("complex", [](Call& c) {
    return FromParts({ExpandedToMeet(c[0], c[1]), ExpandedToMeet(c[1], c[0])});
  });
  table.Add("Complex", [](Call& c) {
    Require(c.node().num_inputs() == 2, "it needs both parts");
    return ArithmeticResult(c, {c.As(0, kFloat64).Scalar(), c.As(1, kFloat64).Scalar()});
  });
  table.Add("polar", [](Call& c) {
    const auto [modulus, angle] = ComplexOperands(c);
    return ArithmeticResult(c, FromPolar(modulus.re, angle.re));
  });
}

void AddComplexArithmetic(Lowerings& table) {
  table.Add("add sub rsub", ComplexAddition);
  table.Add("mul", [](Call& c) {
    const auto [a, b] = ComplexOperands(c);
    return ArithmeticResult(c, a * b);
  });
  table.Add("div", [](Call& c) {
    Require(!c.Has("rounding_mode"), "complex numbers cannot be rounded");
    const auto [a, b] = ComplexOperands(c);
    return ArithmeticResult(c, ComplexQuotient(a, b));
  });
  table.Add("pow", [](Call& c) {
    const auto [a, b] = ComplexOperands(c);
    return ArithmeticResult(c, ComplexPower(c, a, b));
  });
  table.Add("neg", [](Call& c) {
    return ArithmeticResult(c, PartsOf(c, 0).Map([](const Expr& part) { return part.Op(kNeg); }));
  });
  table.Add("square", [](Call& c) { return FromParts(PartsOf(c, 0) * PartsOf(c, 0)); });
  table.Add("reciprocal", [](Call& c) {
    const Complex z = PartsOf(c, 0);
    return FromParts(ComplexQuotient({z.re.Like(1), {}}, z));
  });
  table.Add("sqrt", [](Call& c) { return ArithmeticResult(c, ComplexRoot(c, PartsOf(c, 0))); });
  table.Add("exp", [](Call& c) {
    const Complex z = PartsOf(c, 0);
    return ArithmeticResult(c, FromPolar(z.re.Op(kExp), z.im));
  });
  table.Add("log", [](Call& c) {
    Require(c.node().num_inputs() == 1, "a logarithm to another base is not supported");
    return ArithmeticResult(c, ComplexLog(c, PartsOf(c, 0)));
  });
  table.Add("sin cos", [](Call& c) {
    const Complex z = PartsOf(c, 0);
    const Expr sin = z.re.Op(kSin);
    const Expr cos = CosineOf(z.re);
    const Complex factors = c.name() == "sin" ? Complex{sin, cos} : Complex{cos, sin.Op(kNeg)};
    return ArithmeticResult(c, {factors.re * z.im.Op(kCosh), factors.im * z.im.Op(kSinh)});
  });
  table.Add("abs prim::abs", [](Call& c) { return ComplexModulus(c, PartsOf(c, 0)); });
  table.Add("sgn", [](Call& c) {
    const Complex z = PartsOf(c, 0);
    const Expr modulus = ComplexModulus(c, z);
    const Expr divisor = Where(IsZero(modulus), modulus.Like(1), modulus);
    return FromParts(ComplexQuotient(z, {divisor, {}}));
  });
  table.Add("frobenius_norm linalg_norm linalg_vector_norm norm", OfModuli);
  table.Add("std var", [](Call& c) {
    const Complex z = PartsOf(c, 0).Map([&](const Expr& part) { return OfOnePart(c, part); });
    return c.name() == "var" ? z.re + z.im : ComplexModulus(c, z);
  });

  table.Add("eq ne", [](Call& c) {
    const auto [a, b] = ComplexOperands(c);
    const Expr same = Equal(a.re, b.re) & Equal(a.ImOrZeros(), b.ImOrZeros());
    return c.name() == "eq" ? same : Not(same);
  });
  table.Add("isfinite isinf isnan", [](Call& c) {
    const Complex z = PartsOf(c, 0).Map([&](const Expr& part) { return OfOnePart(c, part); });
    return c.name() == "isfinite" ? z.re & z.im : z.re | z.im;
  });
  table.Add("is_floating_point", [](Call& c) { return c.Constant(Tensor::Scalar(false)); });
  table.Add("prim::dtype", [](Call& c) {
    return c.Constant(Tensor::Scalar(DtypeNumber(c.Raw(0).type().element_type())));
  });
  table.Add("torch::WithReal",
            [](Call& c) { return FromParts({c["real"], PartsOf(c, "self").im}); });
}

}  // namespace tenon::torch
