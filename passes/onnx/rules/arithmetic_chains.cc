// Two steps with constants as one: sums, products, and limits.

#include <algorithm>
#include <cmath>

#include "passes/onnx/rules/rule_support.h"
#include "tenon/onnx/evaluate.h"

namespace tenon::onnx::rules {
namespace {

constexpr Var first{"first"}, second{"second"};

// The two constants, each repeated to the shape of the larger. Nothing if together they would
// broadcast to a still larger one.
struct Constants {
  Shape shape;
  std::vector<double> first;
  std::vector<double> second;
};

std::optional<Shape> LargerShape(const Match& m) {
  if (BroadcastsInto(*m[first], *m[second])) return m.tensor(second).shape();
  if (BroadcastsInto(*m[second], *m[first])) return m.tensor(first).shape();
  return std::nullopt;
}

// A large constant with other uses would stay beside the new one.
bool WouldGrow(const Match& m) {
  constexpr int64_t kSmall = 1024;
  return std::ranges::any_of(std::array{first, second}, [&](Var constant) {
    return m.tensor(constant).size() > kSmall && !m[constant]->has_one_use();
  });
}

std::optional<Constants> FloatConstants(const Match& m) {
  const auto shape = LargerShape(m);
  if (!shape || !IsIeeeFloat(ElementOf(*m[first])) || WouldGrow(m)) return std::nullopt;
  const auto expanded = [&](Var constant) {
    if (m.tensor(constant).shape() == *shape) return m.tensor(constant).ToDoubles();
    const auto tensor = Evaluate(kExpand, {m.tensor(constant), Tensor::Vector(*shape)});
    return tensor ? tensor->ToDoubles() : std::vector<double>();
  };
  Constants constants{*shape, expanded(first), expanded(second)};
  if (constants.first.empty() || constants.second.empty()) return std::nullopt;
  return constants;
}

Replacement FloatSum(Match& m) {
  auto constants = FloatConstants(m);
  if (!constants) return nullptr;
  std::vector<double> sums(constants->first.size());
  for (size_t i = 0; i < sums.size(); ++i) {
    if (m.node(inner).Is(kSub)) constants->first[i] = -constants->first[i];
    if (m.root().Is(kSub)) constants->second[i] = -constants->second[i];
    sums[i] = constants->first[i] + constants->second[i];
  }
  if (!AddsWithoutCancelling(constants->first, sums)) return nullptr;
  const Tensor sum = Tensor::FromDoubles(ElementOf(*m[first]), constants->shape, sums);
  for (size_t i = 0; i < sums.size(); ++i) {
    // (x + 1) + 1e-12 is not 0 for any x, so the small term must survive.
    const double lost = (sum.DoubleAt(i) - constants->first[i]) - constants->second[i];
    if (!(std::abs(lost) <= 0x1p-10 * std::abs(constants->second[i]))) return nullptr;
  }
  return m.Emit(kAdd, {m[x], m.Constant(sum)});
}

Replacement FloatProduct(Match& m) {
  if (IsUnscaledGelu(*m[x]) && ScalarOf(*m[first]) == 0.5) return nullptr;
  const auto constants = FloatConstants(m);
  if (!constants) return nullptr;
  const ElementType type = ElementOf(*m[first]);
  // Below this, a first factor would lose digits of ordinary values that the second scales up
  // again.
  const double least = type == ElementType::kFloat16 ? 1 : 0x1p-20;
  std::vector<double> products(constants->first.size());
  for (size_t i = 0; i < products.size(); ++i) {
    const double a = m.node(inner).Is(kDiv) ? 1 / constants->first[i] : constants->first[i];
    const double b = m.root().Is(kDiv) ? 1 / constants->second[i] : constants->second[i];
    const bool hides_overflow = std::abs(a) > 1 && std::abs(b) < 1;
    const bool hides_underflow = std::abs(a) < least && std::abs(b) > 1;
    if (hides_overflow || hides_underflow) return nullptr;
    products[i] = a * b;
  }
  const Tensor product = Tensor::FromDoubles(type, constants->shape, products);
  for (size_t i = 0; i < products.size(); ++i) {
    if (!std::isnormal(products[i]) || !IsNear(product.DoubleAt(i), products[i], type))
      return nullptr;
  }
  return m.Emit(kMul, {m[x], m.Constant(product)});
}

// Integers wrap, so they can be regrouped freely. `op` joins the constants.
Replacement Regrouped(Match& m, const OpName& op) {
  if (!LargerShape(m) || WouldGrow(m)) return nullptr;
  const auto joined = Evaluate(op, {m.tensor(first), m.tensor(second)});
  return joined ? m.Emit(m.node(inner).name(), {m[x], m.Constant(*joined)}) : nullptr;
}

// `op` or its `inverse` with a constant, twice.
Pattern Twice(const OpName& op, const OpName& inverse) {
  const auto step = [&](const Pattern& operand, Var constant) {
    return AnyOf({Op(op, operand, Const(constant)), Op(inverse, operand, Const(constant))});
  };
  return step(step(x, first).As(inner).OneUse(), second);
}

// A constant that is filled with 2, 4, 8 or the like.
Pattern Doubling(Var variable) {
  return Const(variable).Where([](const Value& constant) {
    int exponent = 0;
    return std::frexp(SplatOf(constant).value_or(0), &exponent) == 0.5 && exponent > 0;
  });
}

Replacement ClampChain(Match& m) {
  const auto late = ClampOf(m.root());
  const Node* before = late && late->operand->has_one_use() ? late->operand->producer() : nullptr;
  const auto early = before != nullptr ? ClampOf(*before) : std::nullopt;
  if (!early) return nullptr;
  const ElementType type = ElementOf(*early->operand);
  const bool is_wide =
      type == ElementType::kFloat64 || type == ElementType::kInt32 || type == ElementType::kInt64;
  if (!RunsAsFloat32(type) && !(is_wide && OpsetOf(m.root()) >= 12)) return nullptr;
  const double low = std::clamp(early->low, late->low, late->high);
  const double high = std::clamp(early->high, late->low, late->high);
  if (low >= Clamp::kLargest || high <= -Clamp::kLargest) return nullptr;
  const auto argument = [&](double bound) {
    const bool is_default =
        std::abs(bound) == Clamp::kLargest || (std::isinf(bound) && !IsFloat(type));
    return is_default ? Attribute() : Attribute(bound);
  };
  return Emit(m, kClip, {early->operand}, {{"min", argument(low)}, {"max", argument(high)}});
}

}  // namespace

void AddArithmeticChains(RuleSet& rules) {
  // (x + a) + b -> x + (a + b), also with Sub
  rules
      .Add("add-chain", Twice(kAdd, kSub),
           [](Match& m) {
             if (!IsInteger(ElementOf(*m[first]))) return FloatSum(m);
             return Regrouped(m, m.root().name() == m.node(inner).name() ? kAdd : kSub);
           })
      .Inexact();
  // (x * a) * b -> x * (a * b); for floats also with Div
  rules
      .Add("mul-chain", Twice(kMul, kDiv),
           [](Match& m) -> Replacement {
             if (!IsInteger(ElementOf(*m[first]))) return FloatProduct(m);
             return m.root().Is(kMul) && m.node(inner).Is(kMul) ? Regrouped(m, kMul) : nullptr;
           })
      .Inexact(Deviation::kLastBits);
  // Doubling rounds nothing, so it merges before a step too.
  rules.Add("mul-chain",
            Op(kMul, Op(kMul, x, Doubling(first)).As(inner).OneUse(), Doubling(second)),
            FloatProduct);
  // Min(Relu(x), 6) -> Clip(x, 0, 6), for any two of Relu, Clip, Max and Min. They differ in which
  // of two zeros they pick.
  rules.Add("clip-chain", AnyOpOf({kRelu, kClip, kMax, kMin}), ClampChain)
      .Inexact(Deviation::kNearZero);
}

}  // namespace tenon::onnx::rules
