// Functions of one float. They are computed in double and rounded once, which for Sqrt, Reciprocal
// and the roundings gives exactly what float32 arithmetic gives.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "lib/onnx/kernels/elementwise.h"

namespace tenon::onnx::kernels {
namespace {

void Apply(Call& call, absl::FunctionRef<double(double)> function) {
  Map<double>(call, RequireFloat(call.input()).element_type(), function);
}

template <double (*kFunction)(double)>
void Plain(Call& call) {
  Apply(call, kFunction);
}

double Erf(double x) {
  if (std::isnan(x)) DeclineDisputed("how infinities and NaN spread");
  return std::erf(x);
}

double Reciprocal(double x) { return 1 / x; }
double Softplus(double x) { return Maximum(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double Softsign(double x) { return x / (1 + std::abs(x)); }
double Mish(double x) { return x * std::tanh(Softplus(x)); }
double UnitClamp(double x) { return Minimum(Maximum(x, 0.0), 1.0); }
double HardSwish(double x) { return x * UnitClamp(x / 6 + 0.5); }
// Ties go to even, whatever rounding mode the host has set.
double Round(double x) {
  return std::isfinite(x) ? std::copysign(x - std::remainder(x, 1.0), x) : x;
}

void Celu(Call& call) {
  const double alpha = call.Float("alpha", 1);
  Require(alpha != 0);
  Apply(call,
        [=](double x) { return Maximum(x, 0.0) + Minimum(alpha * std::expm1(x / alpha), 0.0); });
}

void Elu(Call& call) {
  const double alpha = call.Float("alpha", 1);
  Apply(call, [=](double x) { return x < 0 ? alpha * std::expm1(x) : x; });
}

void Selu(Call& call) {
  const double alpha = call.Float("alpha", 1.67326319F);
  const double gamma = call.Float("gamma", 1.05070102F);
  Apply(call, [=](double x) { return gamma * (x > 0 ? x : alpha * std::expm1(x)); });
}

void Gelu(Call& call) {
  const std::string_view approximate = call.String("approximate", "none");
  if (approximate == "none") {
    return Apply(call, [](double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); });
  }
  Require(approximate == "tanh");
  const double scale = std::sqrt(2 / std::numbers::pi);
  Apply(call,
        [=](double x) { return x / 2 * (1 + std::tanh(scale * (x + 0.044715 * x * x * x))); });
}

void HardSigmoid(Call& call) {
  const double alpha = call.Float("alpha", 0.2F);
  const double beta = call.Float("beta", 0.5F);
  Apply(call, [=](double x) { return UnitClamp(alpha * x + beta); });
}

void LeakyRelu(Call& call) {
  const double alpha = call.Float("alpha", 0.01F);
  Apply(call, [=](double x) { return x < 0 ? alpha * x : x; });
}

void Shrink(Call& call) {
  const double bias = call.Float("bias", 0);
  const double lambda = call.Float("lambd", 0.5F);
  Apply(call, [=](double x) { return x < -lambda ? x + bias : x > lambda ? x - bias : 0; });
}

void Swish(Call& call) {
  const double alpha = call.Float("alpha", 1);
  Apply(call, [=](double x) { return x * Sigmoid(alpha * x); });
}

void ThresholdedRelu(Call& call) {
  const double alpha = call.Float("alpha", 1);
  Apply(call, [=](double x) { return x > alpha ? x : 0; });
}

void IsInfinite(Call& call) {
  const bool negative = call.Flag("detect_negative", true);
  const bool positive = call.Flag("detect_positive", true);
  Map<double>(call, ElementType::kBool,
              [=](double x) { return std::isinf(x) && (x < 0 ? negative : positive); });
}

void IsNotANumber(Call& call) { Map<double>(call, ElementType::kBool, IsNaN<double>); }

constexpr Kernel kActivationKernels[] = {
    {"Acos", Plain<::acos>},
    {"Acosh", Plain<::acosh>},
    {"Asin", Plain<::asin>},
    {"Asinh", Plain<::asinh>},
    {"Atan", Plain<::atan>},
    {"Atanh", Plain<::atanh>},
    {"Ceil", Plain<::ceil>},
    {"Celu", Celu},
    {"Cos", Plain<::cos>},
    {"Cosh", Plain<::cosh>},
    {"Elu", Elu},
    {"Erf", Plain<Erf>},
    {"Exp", Plain<::exp>},
    {"Floor", Plain<::floor>},
    {"Gelu", Gelu},
    {"HardSigmoid", HardSigmoid},
    {"HardSwish", Plain<HardSwish>},
    {"IsInf", IsInfinite},
    {"IsNaN", IsNotANumber},
    {"LeakyRelu", LeakyRelu},
    {"Log", Plain<::log>},
    {"Mish", Plain<Mish>},
    {"Reciprocal", Plain<Reciprocal>},
    {"Round", Plain<Round>},
    {"Selu", Selu},
    {"Shrink", Shrink},
    {"Sigmoid", Plain<Sigmoid>},
    {"Sin", Plain<::sin>},
    {"Sinh", Plain<::sinh>},
    {"Softplus", Plain<Softplus>},
    {"Softsign", Plain<Softsign>},
    {"Sqrt", Plain<::sqrt>},
    {"Swish", Swish},
    {"Tan", Plain<::tan>},
    {"Tanh", Plain<::tanh>},
    {"ThresholdedRelu", ThresholdedRelu},
};

}  // namespace

Kernels ActivationKernels() { return kActivationKernels; }

}  // namespace tenon::onnx::kernels
