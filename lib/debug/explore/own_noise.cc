#include "lib/debug/explore/own_noise.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "lib/debug/explore/dice.h"

namespace tenon::debug::explore {
namespace {

constexpr int kNudgedRuns = 16;
// So few runs do not reach the ends of the noise.
constexpr double kNoiseMargin = 2;

const Tensor* FloatsOf(const Attribute& value) {
  const bool has_floats =
      value.kind() == AttributeKind::kTensor && IsFloat(value.AsTensor().element_type());
  return has_floats ? &value.AsTensor() : nullptr;
}

int BinaryDigits(ElementType type) {
  if (type == ElementType::kFloat64) return std::numeric_limits<double>::digits;
  if (type == ElementType::kFloat32) return std::numeric_limits<float>::digits;
  return type == ElementType::kFloat16 ? 11 : 8;
}

// It uses only the first half of its digits, or is no number.
bool IsRoundNumber(double number, int digits) {
  int exponent = 0;
  const double half = std::ldexp(std::frexp(number, &exponent), digits / 2);
  return !std::isfinite(number) || half == std::floor(half);
}

Values Nudged(Values inputs, ElementType narrowest, Dice& dice) {
  for (auto& [name, value] : inputs) {
    const Tensor* tensor = FloatsOf(value);
    if (tensor == nullptr) continue;
    const int own = BinaryDigits(tensor->element_type());
    const int digits = std::min(own, BinaryDigits(narrowest));
    // The last 2 bits of a float16 and 4 of a float32: a small part of their tolerances.
    const double reach = std::ldexp(1, digits / 8 + 1 - digits);
    std::vector<double> numbers = tensor->ToDoubles();
    for (double& number : numbers) {
      if (!IsRoundNumber(number, own)) number *= 1 + reach * (2 * dice.Fraction() - 1);
    }
    value = Tensor::FromDoubles(tensor->element_type(), tensor->shape(), numbers);
  }
  return inputs;
}

// Gives `actual` the expected value wherever `nudged` is about as far from that.
void ForgiveNoise(const Attribute& expected, const Attribute& nudged, Attribute& actual) {
  const Tensor* wanted = FloatsOf(expected);
  const Tensor* moved = FloatsOf(nudged);
  const Tensor* got = FloatsOf(actual);
  if (wanted == nullptr || moved == nullptr || got == nullptr ||
      moved->shape() != wanted->shape() || got->shape() != wanted->shape()) {
    return;
  }
  std::vector<double> numbers = got->ToDoubles();
  for (int64_t i = 0; i < got->size(); ++i) {
    const double centre = wanted->DoubleAt(i);
    if (std::abs(numbers[i] - centre) <= kNoiseMargin * std::abs(moved->DoubleAt(i) - centre)) {
      numbers[i] = centre;
    }
  }
  actual = Tensor::FromDoubles(got->element_type(), got->shape(), numbers);
}

}  // namespace

std::optional<Disagreement> FindOwnNoise(const Rewritten& graphs, Executor& executor,
                                         const Values& inputs, const Values& expected,
                                         const Values& actual) {
  const auto program = executor.Load(graphs.before);
  if (!program.ok()) return std::nullopt;
  const ElementType narrowest = NarrowestFloat(graphs.before.main());
  Values forgiven = actual;
  Dice dice(0);
  for (int run = 0; run < kNudgedRuns; ++run) {
    absl::StatusOr<Values> nudged = (*program)->Run(Nudged(inputs, narrowest, dice));
    if (!nudged.ok()) return std::nullopt;
    for (const auto& [name, value] : expected) ForgiveNoise(value, (*nudged)[name], forgiven[name]);
  }
  if (!ProveDifference(graphs, executor, inputs, expected, forgiven).empty()) return std::nullopt;
  const std::string text = ProveDifference(graphs, executor, inputs, expected, actual);
  return Disagreement{"the original moves as much with the last bits of its inputs",
                      text.substr(0, text.find('\n'))};
}

}  // namespace tenon::debug::explore
