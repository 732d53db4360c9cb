// The gamma, error and Bessel functions and their kin, by series in float64, and the orthogonal
// polynomials. The formulas are those of NIST's Digital Library of Mathematical Functions (DLMF).

#include <absl/strings/match.h>

#include <array>
#include <cmath>
#include <numbers>

#include "passes/torch/lowering/iteration.h"
#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

constexpr double kHalfTurn = std::numbers::pi;
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();
// B(2), B(4) and so on.
constexpr std::array kBernoulliNumbers = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                          5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
// From here on, the asymptotic series with those numbers reach float64.
constexpr int kGammaShift = 10;

template <Expr (*kFunction)(const Expr&)>
Expr InFloat64(Call& c) {
  return kFunction(c.As("self", kFloat64)).Cast(c.Floating(c["self"].element()));
}

// term(0), term(1), ... as a constant.
Expr Tabulated(const Expr& like, int count, absl::FunctionRef<double(int)> term) {
  std::vector<double> terms(count);
  for (int k = 0; k < count; ++k) terms[k] = term(k);
  return like.Constant(Tensor::Vector(terms));
}

Expr Counting(const Expr& like, int count) {
  return Tabulated(like, count, [](int k) { return k; });
}

Expr SumOfLast(const Expr& terms) { return terms.Reduce(kReduceSum, {-1}, false); }

// The sum of coefficient(k) * x^k.
Expr PowerSeries(const Expr& x, int count, absl::FunctionRef<double(int)> coefficient) {
  return SumOfLast(x.Unsqueeze({-1}).Op(kPow, {Counting(x, count)}) *
                   Tabulated(x, count, coefficient));
}

// ONNX Runtime has no Cos for float64.
Expr CosineBySine(const Expr& x) {
  const Expr sine = (x / 2).Op(kSin);
  return 1 - sine * sine * 2;
}

Expr IsWhole(const Expr& x) { return Equal(x, x.Op(kFloor)); }
// pi * x, less the whole half turns, which would cost digits.
Expr ReducedAngle(const Expr& x) { return (x - x.Op(kRound)) * kHalfTurn; }

// DLMF 5.11.1, and 5.5.3 for negative numbers.
Expr LogGamma(const Expr& x) {
  const Expr z = Where(IsNegative(x), 1 - x, x);
  const Expr w = z + kGammaShift;
  const Expr series = PowerSeries(1 / (w * w), kBernoulliNumbers.size(), [](int k) {
    return kBernoulliNumbers.at(k) / ((2 * k + 2) * (2 * k + 1));
  });
  const Expr positive = (w - 0.5) * w.Op(kLog) - w + std::log(2 * kHalfTurn) / 2 + series / w -
                        SumOfLast((z.Unsqueeze({-1}) + Counting(x, kGammaShift)).Op(kLog));
  const Expr negative = (kHalfTurn / Abs(ReducedAngle(x).Op(kSin))).Op(kLog) - positive;
  const Expr is_root = Equal(x, x.Like(1)) | Equal(x, x.Like(2));
  return Where(IsInfinite(x), Abs(x),
               Where(is_root, x.Like(0), Where(IsNegative(x), negative, positive)));
}

// DLMF 5.11.2, and 5.5.4 for negative numbers.
Expr Digamma(const Expr& x) {
  const Expr z = Where(IsNegative(x), 1 - x, x);
  const Expr w = z + kGammaShift;
  const Expr series = PowerSeries(1 / (w * w), kBernoulliNumbers.size(),
                                  [](int k) { return kBernoulliNumbers.at(k) / (2 * k + 2); });
  const Expr positive = w.Op(kLog) - 0.5 / w - series / (w * w) -
                        SumOfLast(1 / (z.Unsqueeze({-1}) + Counting(x, kGammaShift)));
  const Expr angle = ReducedAngle(x);
  const Expr negative = positive - CosineBySine(angle) / angle.Op(kSin) * kHalfTurn;
  return Where(IsNegative(x), Where(IsWhole(x), x.Like(kNotANumber), negative),
               Where(IsZero(x), -1 / x, positive));
}

// The sum of (q + k)^-s: its first terms, and the rest by Euler and Maclaurin.
Expr HurwitzZeta(const Expr& s, const Expr& q) {
  const Expr is_pole = LessOrEqual(q, q.Like(0)) & IsWhole(q);
  const Expr count = TripsFor(Where(IsNegative(q) & Not(is_pole), 0 - q, q.Like(0))) + kGammaShift;
  const auto power = [&](const Expr& base) { return base.Op(kPow, {0 - s}); };
  Expr sum = Iterate(count, {power(q)}, [&](const Expr& k, const Exprs& state) {
    return Exprs{state[0] + power(q + (k + 1).Cast(kFloat64))};
  })[0];
  const Expr w = q + count.Cast(kFloat64);
  Expr rest = w.Op(kPow, {1 - s}) / (s - 1) - power(w) / 2;
  Expr term = power(w) * s / w / 2;
  double k = 1;
  for (const double bernoulli : kBernoulliNumbers) {
    rest = rest + term * bernoulli;
    term = term * (s + k) * (s + (k + 1)) / (w * w * ((k + 2) * (k + 3)));
    k += 2;
  }
  sum = Where(IsInfinite(s), sum, sum + rest);
  const Expr is_complex = IsNegative(q) & Not(IsWhole(s));
  sum = Where(is_pole | Equal(s, s.Like(1)), s.Like(kInfinity),
              Where(is_complex, s.Like(kNotANumber), sum));
  return Where(Less(s, s.Like(1)), s.Like(kNotANumber), sum);
}

Expr Polygamma(Call& c) {
  const int64_t n = c.Int("n");
  Require(n >= 0, "its order is negative");
  if (n == 0) return InFloat64<Digamma>(c);
  const Expr x = c.As("self", kFloat64);
  const double s = static_cast<double>(n) + 1;
  return (HurwitzZeta(x.Like(s), x) * ((n % 2 == 1 ? 1 : -1) * std::tgamma(s)))
      .Cast(c.Floating(c["self"].element()));
}

Expr MultivariateLogGamma(Call& c) {
  const Expr x = c.As("self", kFloat64);
  const double p = c.Float("p");
  const Expr terms = LogGamma(x.Unsqueeze({-1}) - c["p"].Iota().Cast(kFloat64) / 2);
  return (SumOfLast(terms) + p * (p - 1) / 4 * std::log(kHalfTurn))
      .Cast(c.Floating(c["self"].element()));
}

// exp(x^2) erfc(x) for x >= 0: the midpoint rule on DLMF 7.7.1, with the term of its pole.
Expr ScaledTail(const Expr& x) {
  constexpr double kStep = 0.5;
  constexpr int kPoints = 13;
  const auto square = [](int k) { return std::pow((k + 0.5) * kStep, 2); };
  const Expr weights = Tabulated(x, kPoints, [&](int k) { return std::exp(-square(k)); });
  const Expr each = x.Unsqueeze({-1});
  const Expr sum = SumOfLast(weights / (Tabulated(x, kPoints, square) / each + each));
  const Expr pole = (x * x).Op(kExp) * 2 / ((x * (2 * kHalfTurn / kStep)).Op(kExp) + 1);
  return sum * (2 * kStep / kHalfTurn) + Where(Less(x, x.Like(kHalfTurn / kStep)), pole, x.Like(0));
}

Expr ScaledErfc(const Expr& x) {
  const Expr tail = ScaledTail(Abs(x));
  return Where(IsNegative(x), (x * x).Op(kExp) * 2 - tail, tail);
}

// The logarithm of the normal distribution's mass beyond |x|.
Expr LogNormalTail(const Expr& x) {
  return (ScaledTail(Abs(x) / std::numbers::sqrt2) / 2).Op(kLog) - x * x / 2;
}

Expr NormalMass(const Expr& x) {
  const Expr tail = LogNormalTail(x).Op(kExp);
  return Where(IsNegative(x), tail, 1 - tail);
}

Expr LogNormalMass(const Expr& x) {
  const Expr log_tail = LogNormalTail(x);
  return Where(IsNegative(x), log_tail, Log1p(log_tail.Op(kExp).Op(kNeg)));
}

// The z with erf(z) = y, where `rest` is 1 - |y| with all its digits. Newton's method descends on
// log(erfc(z)), which is concave. Near 0 that loses digits, and DLMF 7.17.2 takes over.
Expr InverseErf(const Expr& y, const Expr& rest) {
  constexpr double kHalfRoot = 0.5 / std::numbers::inv_sqrtpi;
  const Expr goal = rest.Op(kLog);
  const Expr z = Iterate(y.Ints({7}), {goal.Op(kNeg).Op(kSqrt)}, [&](const Expr&, const Exprs& at) {
    const Expr tail = ScaledTail(Abs(at[0]));
    return Exprs{at[0] + (tail.Op(kLog) - at[0] * at[0] - goal) * tail * kHalfRoot};
  })[0];
  const Expr size = Where(IsZero(rest), y.Like(kInfinity), z);
  const Expr t = y * kHalfRoot;
  return Where(Less(Abs(y), y.Like(1e-3)), t * (t * t * (t * t * (7.0 / 30) + 1.0 / 3) + 1),
               Where(IsNegative(y), size.Op(kNeg), size));
}

Expr ErfInverse(const Expr& y) { return InverseErf(y, 1 - Abs(y)); }

Expr NormalQuantile(const Expr& p) {
  return InverseErf(p * 2 - 1, Minimum(p, 1 - p) * 2) * std::numbers::sqrt2;
}

// The Bessel functions of order 0 or 1, for x >= 0.
class BesselOfOrder {
 public:
  BesselOfOrder(const Expr& x, int order) : x_(x), order_(order) {}

  // exp(-x) I(x): DLMF 10.25.2 and 10.40.1.
  Expr ScaledI() const {
    return Where(Less(x_, x_.Like(20)), Ascending(1, false) * x_.Op(kNeg).Op(kExp),
                 Descending(-1 / x_, 0, 1) / (x_ * (2 * kHalfTurn)).Op(kSqrt));
  }

  // exp(x) K(x): DLMF 10.31.1 and 10.40.2.
  Expr ScaledK() const {
    const Expr rest = Ascending(1, true) / 2 - (x_ / 2).Op(kLog) * Ascending(1, false);
    const Expr near = (order_ == 0 ? rest : 1 / x_ - rest) * x_.Op(kExp);
    const Expr far = Descending(1 / x_, 0, 1) * (kHalfTurn / 2 / x_).Op(kSqrt);
    return Where(IsZero(x_), x_.Like(kInfinity), Where(Less(x_, x_.Like(9)), near, far));
  }

  // DLMF 10.2.2 and 10.17.3.
  Expr J() const { return Where(Less(x_, x_.Like(12)), Ascending(-1, false), Wave(order_)); }

  // DLMF 10.8.1 and 10.17.4.
  Expr Y() const {
    Expr near = (x_ / 2).Op(kLog) * Ascending(-1, false) * 2 - Ascending(-1, true);
    if (order_ == 1) near = near - 2 / x_;
    return Where(IsZero(x_), x_.Like(-kInfinity),
                 Where(Less(x_, x_.Like(12)), near / kHalfTurn, Wave(order_ + 1)));
  }

 private:
  // (x / 2)^order times the sum of (sign x^2 / 4)^k / (k! (k + order)!). In the second kinds, each
  // term is weighted by digamma(k + 1) + digamma(k + order + 1).
  Expr Ascending(double sign, bool is_weighted) const {
    const Expr sum = PowerSeries(x_ * x_ * (sign / 4), 40, [&](int k) {
      double weight = order_ / (k + 1.0) - 2 * std::numbers::egamma;
      for (int i = 1; i <= k; ++i) weight += 2.0 / i;
      return (is_weighted ? weight : 1) / std::tgamma(k + 1) / std::tgamma(k + order_ + 1);
    });
    return order_ == 0 ? sum : sum * x_ / 2;
  }

  // The sum of a(first + stride k) t^k, with the coefficients of DLMF 10.17.1.
  Expr Descending(const Expr& t, int first, int stride) const {
    return PowerSeries(t, 20 / stride, [&](int k) {
      double a = 1;
      for (int i = 1; i <= first + stride * k; ++i)
        a *= (4 * order_ - (2 * i - 1) * (2 * i - 1)) / (8.0 * i);
      return a;
    });
  }

  // Its phase is taken apart, since a large x would swallow it.
  Expr Wave(int quarter_turns) const {
    const double phase = (quarter_turns / 2.0 + 0.25) * kHalfTurn;
    const Expr cosine = CosineBySine(x_) * std::cos(phase) + x_.Op(kSin) * std::sin(phase);
    const Expr sine = x_.Op(kSin) * std::cos(phase) - CosineBySine(x_) * std::sin(phase);
    const Expr t = -1 / (x_ * x_);
    return (cosine * Descending(t, 0, 2) - sine * Descending(t, 1, 2) / x_) *
           (2 / kHalfTurn / x_).Op(kSqrt);
  }

  Expr x_;
  int order_;
};

// The name ends in the kind and the order, as "bessel_j0" does. "i0e" is scaled.
Expr Bessel(Call& c) {
  const std::string_view name = c.name();
  const size_t digit = name.find_first_of("01");
  const char kind = name[digit - 1];
  const int order = name[digit] - '0';
  const bool is_scaled = name.ends_with('e') || absl::StrContains(name, "scaled");
  const ElementType type = c.Floating(c["self"].element());
  Require(kind == 'i' || type != kFloat64, "it is not computed to the precision of float64");
  const Expr x = c.As("self", kFloat64);
  const BesselOfOrder series(Abs(x), order);
  if (kind == 'y' || kind == 'k') {
    Expr value = kind == 'y' ? series.Y() : series.ScaledK();
    if (kind == 'k' && !is_scaled) value = value * x.Op(kNeg).Op(kExp);
    return Where(IsNegative(x), x.Like(kNotANumber), value).Cast(type);
  }
  Expr value = kind == 'j' ? series.J() : series.ScaledI();
  if (kind == 'i' && !is_scaled) value = value * Abs(x).Op(kExp);
  return (order == 0 ? value : Where(IsNegative(x), value.Op(kNeg), value)).Cast(type);
}

// By the recurrences of DLMF 18.9, in the result's own type, which overflows as PyTorch's does.
Expr OrthogonalPolynomial(Call& c) {
  const std::string_view name = c.name();
  const ElementType type = c.Floating(c.Promoted({"x", "n"}));
  const Expr given = c.As("x", type);
  const Expr x = absl::StrContains(name, "shifted") ? given + given - 1 : given;
  const std::string_view kind = name.substr(name.rfind('_') + 1);
  const auto next = [&](const Expr& k, const Expr& before, const Expr& now) {
    if (kind == "h") return (x + x) * now - k * 2 * before;
    if (kind == "he") return x * now - k * before;
    if (kind == "l") return ((k * 2 + (1 - x)) * now - k * before) / (k + 1);
    if (kind == "p") return ((k * 2 + 1) * x * now - k * before) / (k + 1);
    return (x + x) * now - before;
  };
  const Expr first = kind == "t" || kind == "he" || kind == "p" ? x
                     : kind == "l"                              ? 1 - x
                     : kind == "v"                              ? x + x - 1
                     : kind == "w"                              ? x + x + 1
                                                                : x + x;
  const Expr degree = c.As("n", type);
  const Expr is_valid = Less(x.Like(-1), degree) & Less(degree, x.Like(0x1p63));
  const Expr shape = (x + degree).ShapeOf();
  const auto raise = [&](const Expr& i, const Exprs& state) {
    const Expr k = (i + 1).Cast(type);
    return Exprs{Where(LessOrEqual(k, degree), state[1], state[0]), next(k, state[0], state[1])};
  };
  const Expr trips = TripsFor(Where(is_valid, degree, x.Like(0)));
  Expr value = Iterate(trips, {x.Like(1).Fill(shape), first.Expand(shape)}, raise)[0];
  if (kind.starts_with('h')) {
    value = Where(Less(degree, x.Like(type == kFloat64 ? 513 : 129)), value, x.Like(kNotANumber));
  }
  return Where(is_valid, value, x.Like(0));
}

}  // namespace

void AddSpecialFunctions(Lowerings& table) {
  table.Add("lgamma", InFloat64<LogGamma>);
  table.Add("digamma", InFloat64<Digamma>);
  table.Add("polygamma", Polygamma);
  table.Add("mvlgamma", MultivariateLogGamma);
  table.Add("special_zeta", [](Call& c) {
    const ElementType type = c.Floating(c.ResultType({"self", "other"}));
    return HurwitzZeta(c.As("self", type).Cast(kFloat64), c.As("other", type).Cast(kFloat64))
        .Cast(type);
  });
  table.Add("erfinv", InFloat64<ErfInverse>);
  table.Add("special_erfcx", InFloat64<ScaledErfc>);
  table.Add("special_ndtr", InFloat64<NormalMass>);
  table.Add("special_log_ndtr", InFloat64<LogNormalMass>);
  table.Add("special_ndtri", InFloat64<NormalQuantile>);
  table.Add(
      "i0 special_i1 special_i0e special_i1e special_bessel_j0 special_bessel_j1 special_bessel_y0 "
      "special_bessel_y1 special_modified_bessel_i0 special_modified_bessel_i1 "
      "special_modified_bessel_k0 special_modified_bessel_k1 special_scaled_modified_bessel_k0 "
      "special_scaled_modified_bessel_k1",
      Bessel);
  table.AddInFloat32(
      "special_chebyshev_polynomial_t special_chebyshev_polynomial_u "
      "special_chebyshev_polynomial_v special_chebyshev_polynomial_w "
      "special_shifted_chebyshev_polynomial_t special_shifted_chebyshev_polynomial_u "
      "special_shifted_chebyshev_polynomial_v special_shifted_chebyshev_polynomial_w "
      "special_hermite_polynomial_h special_hermite_polynomial_he special_laguerre_polynomial_l "
      "special_legendre_polynomial_p",
      OrthogonalPolynomial);
}

}  // namespace tenon::torch
