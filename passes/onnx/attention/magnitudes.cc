#include "passes/onnx/attention/magnitudes.h"

#include <algorithm>
#include <cmath>

#include "passes/onnx/attention/formula.h"
#include "tenon/ir/float_ranges.h"

namespace tenon::onnx::rules {
namespace {

// Bounds the search, which forks. A projection or a table of biases takes about ten.
constexpr int kMostValuesMeasured = 64;

Magnitude MagnitudeOfConstant(const Tensor& tensor) {
  Magnitude found{0};
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double element = tensor.DoubleAt(i);
    if (std::isnan(element)) return {};
    if (SwampsScores(element)) {
      found.may_swamp = true;
    } else {
      found.bound = std::max(found.bound, std::abs(element));
    }
  }
  return found;
}

class MagnitudeSearch {
 public:
  Magnitude Of(const Value& value) {
    const ElementType type = ElementOf(value);
    if (type == ElementType::kBool) return {1};
    if (!IsIeeeFloat(type) || --budget_ < 0) return {};
    if (const Tensor* tensor = value.constant_tensor()) return MagnitudeOfConstant(*tensor);
    const Node* node = value.producer();
    if (node == nullptr || node->has_attribute_reference()) return {};
    const Magnitude found = node->Is(kSplit) || value.index() == 0 ? OfResult(*node) : Magnitude();
    // An unknown bound times 0 is NaN, and fails this too.
    return found.bound <= LargestFloat(type) ? found : Magnitude();
  }

 private:
  Magnitude OfResult(const Node& node) {
    if (IsReshaping(node) ||
        IsAnyOf(node, {kCast, kExpand, kGather, kSlice, kSplit, kTile, kTranspose, kTrilu})) {
      return Of(node.input(0));
    }
    if (IsAnyOf(node, {kConcat, kMax, kMin, kWhere})) return OfChoice(node);
    if (IsAnyOf(node, {kSigmoid, kTanh})) return {1};
    if (IsAnyOf(node, {kLayerNormalization, kRMSNormalization})) return OfNormalization(node);
    if (IsAnyOf(node, {kMatMul, kGemm})) return OfProduct(node);
    if (node.Is(kAdd)) {
      const Magnitude a = Of(node.input(0));
      const Magnitude b = Of(node.input(1));
      return {a.bound + b.bound, a.may_swamp || b.may_swamp};
    }
    if (node.Is(kNeg)) return {BoundAt(node, 0)};
    if (node.Is(kSub)) return {BoundAt(node, 0) + BoundAt(node, 1)};
    if (node.Is(kMul)) return {BoundAt(node, 0) * BoundAt(node, 1)};
    if (const auto divisor = node.Is(kDiv) ? ScalarOf(node.input(1)) : std::nullopt; divisor > 0) {
      return {BoundAt(node, 0) / *divisor};
    }
    if (node.Is(kRotaryEmbedding)) {
      return {BoundAt(node, 0) * std::max(BoundAt(node, 1) + BoundAt(node, 2), 1.0)};
    }
    return {};
  }

  Magnitude OfChoice(const Node& node) {
    Magnitude all{0};
    for (size_t i = node.Is(kWhere) ? 1 : 0; i < node.num_inputs(); ++i) {
      const Magnitude one = Of(node.input(i));
      all = {std::max(all.bound, one.bound), all.may_swamp || one.may_swamp};
    }
    return all;
  }

  // The squares of n normalized elements add up to n at most.
  Magnitude OfNormalization(const Node& node) {
    const auto axis = AxisOf(node, -1);
    const auto rank = RankOf(node.input(0));
    if (!axis || !rank || !(node.FloatOr("epsilon", 1) > 0)) return {};
    double count = 1;
    for (int64_t i = *axis; i < *rank; ++i) {
      const auto size = StaticSize(node.input(0), i);
      if (!size) return {};
      count *= static_cast<double>(*size);
    }
    return {std::sqrt(count) * BoundAt(node, 1) + BoundAt(node, 2)};
  }

  Magnitude OfProduct(const Node& node) {
    const auto summed = StaticSize(node.input(0), node.IntOr("transA", 0) != 0 ? 0 : -1);
    const double left = BoundAt(node, 0);
    // That spares reading the weights.
    if (!summed || std::isinf(left)) return {};
    const double product = static_cast<double>(*summed) * left * BoundAt(node, 1);
    return {std::abs(node.FloatOr("alpha", 1)) * product +
            std::abs(node.FloatOr("beta", 1)) * BoundAt(node, 2)};
  }

  double BoundAt(const Node& node, size_t index) {
    const Value* operand = node.optional_input(index);
    return operand != nullptr ? Of(*operand).overall() : 0;
  }

  int budget_ = kMostValuesMeasured;
};

}  // namespace

Magnitude MagnitudeOf(const Value& value) { return MagnitudeSearch().Of(value); }

}  // namespace tenon::onnx::rules
