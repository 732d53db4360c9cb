#include "passes/torch/lowering/quantization_grid.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>
#include <utility>

#include "tenon/ir/deviation.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// Nodes before a quantizer that are looked at, so that the conversion stays linear in the graph.
constexpr int kMaxQuantizerSources = 64;
// The integers that float32 counts without a gap.
constexpr LevelRange kLevelsOfFloat32{-(1 << 24), 1 << 24};

// Whether the integers are known to lie in the range.
bool StaysInRange(const Expr& x, const LevelRange& range) {
  const auto fits = [&](double number) {
    return number == std::round(number) && number >= static_cast<double>(range.low) &&
           number <= static_cast<double>(range.high);
  };
  if (x.is_float() && x.value()->constant_tensor() == nullptr) return false;
  for (Value* value = x.value();; value = &value->producer()->input(0)) {
    if (const Tensor* tensor = value->constant_tensor()) {
      return std::ranges::all_of(tensor->ToDoubles(), fits);
    }
    const ElementType type = value->type().element_type();
    if (IsInteger(type) && BitWidth(type) < 32) return range.Holds(LevelRange::Of(type));
    const Node* node = value->producer();
    if (node != nullptr && node->Is(kClip) && node->num_inputs() == 3) {
      return std::ranges::all_of(std::array{1, 2}, [&](int i) {
        const Value* bound = node->optional_input(i);
        const Tensor* tensor = bound != nullptr ? bound->constant_tensor() : nullptr;
        return tensor != nullptr && std::ranges::all_of(tensor->ToDoubles(), fits);
      });
    }
    if (node == nullptr ||
        !(node->Is(kCast) || node->Is(kSqueeze) || node->Is(kUnsqueeze) || node->Is(kReshape))) {
      return false;
    }
  }
}

// Whether ONNX's operators take the grid, with levels of that type.
bool FitsQuantizeLinear(const QuantizationGrid& grid, ElementType storage) {
  const int64_t opset = grid.scale.opset();
  const bool has_type = BitWidth(storage) == 8 || (BitWidth(storage) == 16 && opset >= 21);
  return IsInteger(storage) && has_type && (!grid.axis || opset >= 13) &&
         StaysInRange(grid.zero_point, LevelRange::Of(storage));
}

Expr ApplyLinear(const QuantizationGrid& grid, const OpName& op, const Expr& x,
                 ElementType storage) {
  return x.Op(op, {grid.scale.Cast(kFloat32), grid.zero_point.Cast(storage)},
              {{"axis", grid.axis ? Attribute(x.Axis(*grid.axis)) : Attribute()}});
}

// The scale or the zero point, with the type of `x` and a shape that broadcasts against it.
Expr GridOperand(const QuantizationGrid& grid, const Expr& operand, const Expr& x) {
  const Expr cast = operand.Cast(x.element());
  return grid.axis ? cast.Trailing(x.rank() - 1 - x.Axis(*grid.axis)) : cast;
}

// How many steps of the grid each element is from 0.
Expr StepsOnGrid(const QuantizationGrid& grid, const Expr& x) {
  const Expr wide = x.Cast(PromoteTypes(x.element(), grid.precision));
  return (wide * GridOperand(grid, InverseOfScale(grid.scale, grid.precision), wide)).Op(kRound);
}

Expr BetweenBounds(const Expr& x, const Expr& low, const Expr& high) {
  if (x.element() == kFloat32 && low.is_scalar()) return x.Op(kClip, {low, high});
  return Minimum(Maximum(x, low), high);
}

bool IsPowerOfTwoScale(double scale) {
  int exponent = 0;
  return std::frexp(scale, &exponent) == 0.5;
}

// Whether it is a layer that sums multiples of a scale, each of which is rounded.
bool SumsRoundedLevels(const Node& node) {
  if (!node.Is(kConv) && !node.Is(kConvTranspose) && !node.Is(kGemm) && !node.Is(kMatMul)) {
    return false;
  }
  return std::ranges::any_of(std::array{0, 1}, [&](int input) {
    const Node* transpose = node.input(input).ProducedBy(kTranspose);
    const Value& factor = transpose != nullptr ? transpose->input() : node.input(input);
    const Node* source = factor.ProducedBy(kDequantizeLinear);
    const Tensor* scales = source != nullptr ? source->input(1).constant_tensor() : nullptr;
    return scales != nullptr && !std::ranges::all_of(scales->ToDoubles(), IsPowerOfTwoScale);
  });
}

// Tells whether dividing by a constant scale gives a model the levels that PyTorch would.
class TieSearch {
 public:
  explicit TieSearch(const QuantizationGrid& grid)
      : grid_(grid),
        scale_(static_cast<float>(grid.scale.number().value_or(0))),
        inverse_(static_cast<float>(1 / grid.scale.number().value_or(1))) {}

  bool IsHarmless(const Expr& x) {
    if (grid_.axis || x.element() != kFloat32 || !std::isnormal(scale_) || scale_ < 0) return false;
    return IsPowerOfTwoScale(*grid_.scale.number()) || HasNoTies(x.value(), /*is_unchanged=*/true);
  }

 private:
  // It lies on this grid already, or it comes of a sum whose last bit no model can count on.
  bool HasNoTies(const Value* value, bool is_unchanged) {
    const Node* node = value != nullptr ? value->producer() : nullptr;
    if (node == nullptr || node->num_inputs() == 0 || --budget_ < 0) return false;
    if (SumsRoundedLevels(*node)) return true;
    if (node->Is(kDequantizeLinear)) {
      return is_unchanged && NumberAt(*node, 1) == static_cast<double>(scale_) &&
             NumberAt(*node, 2) == grid_.zero_point.number();
    }
    if (node->Is(kClip) && !(RoundsAlike(NumberAt(*node, 1)) && RoundsAlike(NumberAt(*node, 2)))) {
      return false;
    }
    if (node->Is(kRelu) || node->Is(kClip)) return HasNoTies(node->input_slot(0), is_unchanged);
    const bool moves = node->Is(kMaxPool) || node->Is(kConcat) || node->Is(kReshape) ||
                       node->Is(kFlatten) || node->Is(kTranspose) || node->Is(kSqueeze) ||
                       node->Is(kUnsqueeze) || node->Is(kSlice) || node->Is(kSplit);
    const auto has_none = [&](const Value* input) {
      return HasNoTies(input, is_unchanged && moves);
    };
    if (node->Is(kConcat)) return std::ranges::all_of(node->inputs(), has_none);
    const Noise noise = moves               ? Noise::kIfFirst
                        : node->def().noise ? node->def().noise(*node)
                                            : Noise::kNever;
    if (noise == Noise::kIfFirst) return has_none(node->input_slot(0));
    if (noise == Noise::kIfAny) return std::ranges::any_of(node->inputs(), has_none);
    if (noise == Noise::kIfAll) return std::ranges::all_of(node->inputs(), has_none);
    return noise == Noise::kAlways;
  }

  std::optional<double> NumberAt(const Node& node, size_t input) const {
    Value* value = node.optional_input(input);
    return value != nullptr ? Expr(grid_.scale.builder(), *value).number() : std::nullopt;
  }

  bool RoundsAlike(std::optional<double> number) const {
    const auto x = static_cast<float>(number.value_or(0));
    return number && std::nearbyint(x / scale_) == std::nearbyint(x * inverse_);
  }

  const QuantizationGrid& grid_;
  float scale_;
  float inverse_;
  int budget_ = kMaxQuantizerSources;
};

// The types and the order of these steps are FBGEMM's, since each rounding shows in the result.
std::pair<float, int32_t> ChosenScaleAndZero(float least, float most, const LevelRange& range,
                                             bool is_symmetric) {
  constexpr float kLeastScale = 6.1e-5F;
  constexpr float kScaleOfNothing = 0.1F;
  const int64_t steps = range.high - range.low;
  const bool is_centred = is_symmetric && least < 0 && most > 0;
  if (is_centred) {
    const int64_t half = steps / 2;
    const auto above = static_cast<float>(half);
    const float step = std::max(-least / (above + 1), most / above);
    least = -step * (above + 1);
    most = step * above;
  }
  least = std::min(least, 0.F);
  most = std::max(most, 0.F);
  auto scale = static_cast<float>((static_cast<double>(most) - least) / static_cast<double>(steps));
  if (std::isinf(1 / scale)) scale = kScaleOfNothing;
  if (scale < kLeastScale) {
    const float span = kLeastScale * static_cast<float>(steps);
    const float growth = kLeastScale / std::exchange(scale, kLeastScale);
    std::tie(least, most) = least == 0  ? std::pair(least, span)
                            : most == 0 ? std::pair(-span, most)
                                        : std::pair(least * growth, most * growth);
  }
  const auto low = static_cast<double>(range.low);
  const auto high = static_cast<double>(range.high);
  const double below = least / static_cast<double>(scale);
  const double above = most / static_cast<double>(scale);
  const bool from_low = std::abs(low) - below < std::abs(high) + above;
  const double zero = is_centred ? (low + high) / 2 : from_low ? low - below : high - above;
  Require(std::isfinite(zero) && std::isfinite(scale), "its observer has seen no finite range");
  return {scale, static_cast<int32_t>(std::nearbyint(std::clamp(zero, low, high)))};
}

}  // namespace

LevelRange LevelRange::Of(ElementType integer) {
  Require(IsInteger(integer) && BitWidth(integer) <= 32,
          "its levels need integers of up to 32 bits");
  const int64_t count = int64_t{1} << BitWidth(integer);
  return IsSignedInteger(integer) ? LevelRange{-count / 2, count / 2 - 1}
                                  : LevelRange{0, count - 1};
}

Expr QuantizationGrid::Levels(const Expr& x) const {
  const Expr steps = StepsOnGrid(*this, x);
  return steps + GridOperand(*this, zero_point, steps);
}

Expr QuantizationGrid::Quantize(const Expr& x, const LevelRange& range, ElementType storage) const {
  Require(LevelRange::Of(storage).Holds(range), "its range does not fit its dtype");
  if (!FitsQuantizeLinear(*this, storage)) return WithinRange(Levels(x), range).Cast(storage);
  const bool divides = TieSearch(*this).IsHarmless(x.Widened());
  Expr y = divides ? x.Widened() : StepsOnGrid(*this, x);
  const Expr step = GridOperand(*this, scale, y);
  if (!range.Holds(LevelRange::Of(storage))) {
    const auto bound = [&](int64_t level) {
      const Expr steps = static_cast<double>(level) - GridOperand(*this, zero_point, y);
      return divides ? steps * step : steps;
    };
    y = BetweenBounds(y, bound(range.low), bound(range.high));
  }
  return ApplyLinear(*this, kQuantizeLinear, divides ? y : (y * step).Cast(kFloat32), storage);
}

Expr QuantizationGrid::Dequantize(const Expr& levels, ElementType type) const {
  // ONNX takes int32, the type of a bias, only with a zero point of 0.
  const bool is_bias = levels.element() == kInt32 && (!axis || levels.opset() >= 13) &&
                       StaysInRange(zero_point, {0, 0});
  if (type != kFloat64 && (is_bias || FitsQuantizeLinear(*this, levels.element()))) {
    return ApplyLinear(*this, kDequantizeLinear, levels, levels.element()).Cast(type);
  }
  const Expr x = levels.Cast(Opmath(type));
  return ((x - GridOperand(*this, zero_point, x)) * GridOperand(*this, scale, x)).Cast(type);
}

Expr QuantizationGrid::FakeQuantize(const Expr& x, const LevelRange& range) const {
  Require(x.is_float(), "its operand must be a float");
  for (const ElementType storage : {kUInt8, kInt8, kUInt16, kInt16}) {
    if (!LevelRange::Of(storage).Holds(range) || !FitsQuantizeLinear(*this, storage)) continue;
    return Dequantize(Quantize(x, range, storage), precision).Cast(x.element());
  }
  return Dequantize(WithinRange(Levels(x), range), precision).Cast(x.element());
}

Expr WithinRange(const Expr& levels, const LevelRange& range) {
  const Expr x = kLevelsOfFloat32.Holds(range) ? levels : levels.Cast(kFloat64);
  return BetweenBounds(x, x.Like(static_cast<double>(range.low)),
                       x.Like(static_cast<double>(range.high)));
}

// In float32, ONNX Runtime's optimizer would make x / scale of the product with it.
Expr InverseOfScale(const Expr& scale, ElementType type) {
  return (1 / scale.Cast(kFloat64)).Cast(type);
}

QuantizationGrid ObservedGrid(const Expr& least, const Expr& most, const LevelRange& range,
                              bool is_symmetric) {
  const Tensor* lows = least.value()->constant_tensor();
  const Tensor* highs = most.value()->constant_tensor();
  Require(lows != nullptr && highs != nullptr && lows->size() == highs->size(),
          "what its observer has seen must be known before run time");
  Require(lows->size() > 0, "its observer has seen nothing; run the model once first");
  Require(range.high - range.low > 1 || (range.high > range.low && !is_symmetric),
          "its range is too small");
  std::vector<float> scales(lows->size());
  std::vector<int32_t> zeros(lows->size());
  for (int64_t i = 0; i < lows->size(); ++i) {
    std::tie(scales[i], zeros[i]) =
        ChosenScaleAndZero(static_cast<float>(lows->DoubleAt(i)),
                           static_cast<float>(highs->DoubleAt(i)), range, is_symmetric);
  }
  return {least.Constant(Tensor::Vector(scales)), least.Constant(Tensor::Vector(zeros))};
}

}  // namespace tenon::torch
