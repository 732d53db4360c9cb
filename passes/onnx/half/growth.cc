#include "passes/onnx/half/growth.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "passes/onnx/bounds/magnitudes.h"
#include "passes/onnx/half/ranges.h"
#include "passes/onnx/rules/rule_support.h"
#include "tenon/ir/traits.h"

namespace tenon::onnx::half {
namespace {

using Growths = std::span<const Growth>;

constexpr double kNoLimit = std::numeric_limits<double>::infinity();
// Among the operands of Attention.
constexpr size_t kValueOperand = 2;
constexpr size_t kPastValueOperand = 5;

bool Varies(Growth growth) { return growth.factor > 0; }
bool HoldsFloats(const Value* value) {
  return value != nullptr && !IsInteger(rules::ElementOf(*value)) &&
         rules::ElementOf(*value) != ElementType::kBool;
}

bool EndsGrowth(const Node& node, const rules::Magnitude& result) {
  if (rules::IsAnyOf(node, {kLSTM, kGRU})) return node.FindAttribute("activations") == nullptr;
  return result.is_normalized || (BoundsItsResult(node) && !node.Is(kBatchNormalization));
}

// Whether an input picks from a table, or gives an integer that becomes a float.
bool TakesAnyInteger(const Node& node, Growths in) {
  if (rules::IsAnyOf(node, {kGather, kGatherElements, kGatherND, kSlice})) return !Varies(in[0]);
  if (node.Is(kOneHot) || node.Is(kRange)) return true;
  if (!rules::IsAnyOf(node, {kCast, kCastLike, kDequantizeLinear})) return false;
  const ElementType from = rules::ElementOf(node.input(0));
  return Varies(in[0]) && IsInteger(from) && BitWidth(from) > 8;
}

bool SumsAnyNumberOfTerms(const Node& node) {
  const auto is_open = [&](size_t operand, int64_t axis) {
    return !rules::StaticSize(node.input(operand), axis);
  };
  const auto is_open_from = [&](size_t operand, int64_t first) {
    const auto rank = rules::RankOf(node.input(operand));
    for (int64_t axis = first; axis < rank.value_or(0); ++axis) {
      if (is_open(operand, axis)) return true;
    }
    return !rank;
  };
  if (node.Is(kMatMul)) {
    // The weights of a Softmax make a mean of it.
    return is_open(0, -1) && is_open(1, rules::RankOf(node.input(1)) == 1 ? 0 : -2) &&
           std::isinf(rules::MagnitudeOf(node.input(0)).row_sum);
  }
  if (node.Is(kGemm)) {
    return is_open(0, node.IntOr("transA", 0) != 0 ? 0 : 1) &&
           is_open(1, node.IntOr("transB", 0) != 0 ? 1 : 0);
  }
  if (node.Is(kEinsum)) return std::isinf(rules::CountEinsumTerms(node));
  if (node.Is(kConv) || node.Is(kConvTranspose)) return is_open_from(1, 0);
  if (node.Is(kGlobalLpPool)) return is_open_from(0, 2);
  if (rules::IsAnyOf(node, {kCumSum, kCumProd, kDFT})) return is_open_from(0, 0);
  if (node.Is(kScatterND) || node.Is(kScatterElements)) {
    return node.StringOr("reduction", "none") != "none" && is_open_from(2, 0);
  }
  if (!rules::IsAnyOf(node, {kReduceL1, kReduceL2, kReduceProd, kReduceSum, kReduceSumSquare})) {
    return false;
  }
  const auto axes = rules::ReducedAxes(node);
  return !axes || std::ranges::any_of(*axes, [&](int64_t axis) { return is_open(0, axis); });
}

// Whether a loop carries it, for as many trips as an input says.
bool IsCarriedAnyNumberOfTimes(const Value* value) {
  const Node* loop =
      HoldsFloats(value) && value->producer() == nullptr ? value->block().owner() : nullptr;
  if (loop == nullptr) return false;
  if (loop->Is(kLoop)) {
    const Value* trips = loop->optional_input(0);
    return trips == nullptr || trips->constant() == nullptr;
  }
  if (!loop->Is(kScan)) return false;
  const size_t states = loop->num_inputs() - loop->IntOr("num_scan_inputs", 0);
  const Attribute* axes = loop->FindAttribute("scan_input_axes");
  return value->index() < states &&
         !rules::StaticSize(loop->input(states), axes != nullptr ? axes->AsInts().front() : 0);
}

double FactorOf(const Node& node, Growths in) {
  const auto factor = [&](size_t i) {
    return i < in.size() && HoldsFloats(node.input_slot(i)) ? std::max(in[i].factor, 1.0) : 1.0;
  };
  if (node.Is(kAttention)) return std::max(factor(kValueOperand), factor(kPastValueOperand));
  if (rules::IsAnyOf(node, {kCast, kCastLike, kDequantizeLinear}))
    return std::max(in[0].factor, 1.0);
  if (node.Is(kDiv)) return factor(0);
  if (node.Is(kMul) || IsLinearLayer(node)) return std::max(factor(0) * factor(1), factor(2));
  if (node.Is(kReduceSumSquare)) return factor(0) * factor(0);
  if (node.Is(kSqrt)) return std::sqrt(factor(0));
  if (const auto exponent = ExponentOf(node)) return std::pow(factor(0), std::max(*exponent, 0.0));
  double all = 1;
  for (size_t i = 0; i < in.size(); ++i) {
    all = node.Is(kEinsum) ? all * factor(i) : std::max(all, factor(i));
  }
  const bool explodes =
      rules::IsAnyOf(node, {kCosh, kCumProd, kDet, kExp, kPow, kReduceProd, kSinh});
  return explodes && all > 1 ? kNoLimit : all;
}

// Only sums and copies keep the unseen part of a value apart from the rest.
double UnseenOf(const Node& node, Growths in) {
  if (TakesAnyInteger(node, in) || SumsAnyNumberOfTerms(node)) return kNoLimit;
  const bool adds = rules::IsAnyOf(node, {kAdd, kSub, kSum});
  const bool copies = HasTrait(node, Trait::kMovesData) || rules::IsAnyOf(node, {kCast, kWhere});
  double unseen = 0;
  for (size_t i = 0; i < in.size(); ++i) {
    // The queries, the keys and the mask only weigh the values.
    const bool only_weighs = node.Is(kAttention) && i != kValueOperand && i != kPastValueOperand;
    if (!only_weighs) unseen = adds ? unseen + in[i].unseen : std::max(unseen, in[i].unseen);
  }
  return adds || copies || unseen == 0 ? unseen : kNoLimit;
}

}  // namespace

// To a power of 2, so that a loop settles in a few rounds.
Growth GrowthAnalysis::Join(Growth a, Growth b) {
  const auto join = [](double x, double y) {
    constexpr double kLargestJoined = 0x1p32;
    const double most = std::max(x, y);
    if (most == 0) return 0.0;
    return most > kLargestJoined ? kNoLimit : std::exp2(std::ceil(std::log2(std::max(most, 1.0))));
  };
  return {join(a.factor, b.factor), join(a.unseen, b.unseen)};
}

Growth GrowthAnalysis::AtPort(const Value& input) {
  const Port& port = input.block().graph().input_ports()[input.index()];
  return port.default_value.is_null() ? Unknown(input) : Growth();
}

Growth GrowthAnalysis::Forward(const Node& node, size_t output, Growths inputs) const {
  const Value& value = node.output(output);
  const bool is_carried = std::ranges::any_of(node.inputs(), IsCarriedAnyNumberOfTimes);
  if (!is_carried && std::ranges::none_of(inputs, Varies)) return {};
  if (node.has_attribute_reference()) return {1, kNoLimit};
  if (!HoldsFloats(&value)) {
    // Made-up bytes may all be 1.
    return {.factor = rules::ElementOf(value) == ElementType::kBool ? 1 : kHeadroomOverMadeUp};
  }
  const rules::Magnitude magnitude = rules::MagnitudeOf(value);
  if (EndsGrowth(node, magnitude)) return {.factor = 1};
  const double unseen = is_carried ? kNoLimit : UnseenOf(node, inputs);
  Growth growth = {FactorOf(node, inputs), std::min(unseen, magnitude.bound)};
  if (const auto peak = peaks->of_value.find(&value);
      peak != peaks->of_value.end() && peak->second > 0 && std::isfinite(peak->second)) {
    growth.factor = std::clamp(magnitude.overall() / peak->second, 1.0, growth.factor);
  }
  return growth;
}

}  // namespace tenon::onnx::half
