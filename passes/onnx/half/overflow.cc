// A value fits if its bound does, or if the runs leave it ample room. Made-up inputs may miss the
// one token that drives a layer out of range, so they do not overrule a tight bound.

#include "passes/onnx/half/overflow.h"

#include <algorithm>
#include <cmath>

#include "passes/onnx/bounds/magnitudes.h"
#include "passes/onnx/half/growth.h"
#include "passes/onnx/half/ranges.h"
#include "passes/onnx/rules/rule_support.h"
#include "tenon/analysis/dataflow.h"
#include "tenon/ir/float_ranges.h"

namespace tenon::onnx::half {
namespace {

// How many times its peak a value may reach on other inputs.
constexpr double kHeadroomOverGiven = 4;
// For the roundings on the way to a bound.
constexpr double kHeadroomOverBound = 1.1;

bool FitsFloat16(double magnitude) { return magnitude <= LargestFloat(ElementType::kFloat16); }

// What swamps scores is -inf, which float16 holds, or else has the range kHuge.
bool IsProvedToFit(const Value& value) {
  const Node* cast = value.ProducedBy(kCast);
  return (cast != nullptr && rules::ElementOf(cast->input()) == ElementType::kFloat16) ||
         FitsFloat16(kHeadroomOverBound * rules::MagnitudeOf(value).bound);
}

// Whether a tight bound is out of range. That lasts up to the next layer, so it covers a residual
// stream.
struct DrivenOutOfRange {
  using Fact = bool;
  static bool Join(bool a, bool b) { return a || b; }
  static bool Unknown(const Value& /*value*/) { return false; }
  static bool Regroup(bool fact) { return fact; }
  static bool Forward(const Node& node, size_t output, std::span<const bool> inputs) {
    const Value& value = node.output(output);
    if (!IsFloat32(&value) || value.constant() != nullptr || IsProvedToFit(value)) return false;
    if (rules::MagnitudeOf(value).is_tight) return true;
    if (BoundsItsResult(node) && !node.Is(kBatchNormalization)) return false;
    // A Gemm may add the stream as its bias.
    if (IsLinearLayer(node)) return inputs.size() > 2 && inputs[2];
    return node.Is(kDiv) ? inputs[0] : std::ranges::count(inputs, true) > 0;
  }
};

class OverflowSearch {
 public:
  OverflowSearch(const Module& module, const Peaks& peaks)
      : peaks_(peaks), is_driven_(module), growth_(module, {&peaks}) {}

  bool Fits(const Value& value) {
    const double peak = PeakOf(value);
    // All its elements would lose digits.
    if (peak > 0 && peak < kSmallestNormalFloat16) return false;
    if (const Node* attention = value.ProducedBy(kAttention);
        attention != nullptr && !FitsFloat16(LargestScore(*attention))) {
      return false;
    }
    if (IsProvedToFit(value)) return true;
    if (peaks_.are_inputs_given) return FitsFloat16(kHeadroomOverGiven * peak);
    // Where made-up inputs gave only zeros, as below a Relu, they show nothing.
    return peak > 0 && FitsFloat16(ReachOf(value, kHeadroomOverMadeUp)) && !is_driven_(value);
  }

 private:
  // Infinite if no run showed it.
  double PeakOf(const Value& value) const {
    const auto found = peaks_.of_value.find(&value);
    return found != peaks_.of_value.end() ? found->second : rules::Magnitude().bound;
  }

  // How large it may get on real inputs, if the runs had made-up ones.
  double ReachOf(const Value& value, double least_factor) {
    const Growth growth = growth_(value);
    const double peak = PeakOf(value);
    return (peak > 0 ? std::max(growth.factor, least_factor) * peak : 0) +
           kHeadroomOverBound * growth.unseen;
  }

  // No run shows the scores inside the node. This takes all elements of a head to be at their peak,
  // which leaves the room for other inputs of that scale.
  double LargestScore(const Node& attention) {
    const auto reach = [&](size_t operand) {
      const Value* value = attention.optional_input(operand);
      if (value == nullptr) return 0.0;
      return std::min(peaks_.are_inputs_given ? PeakOf(*value) : ReachOf(*value, 1),
                      rules::MagnitudeOf(*value).overall());
    };
    const auto columns = rules::StaticSize(attention.input(0), -1);
    if (!columns) return rules::Magnitude().bound;
    const bool is_packed = rules::RankOf(attention.input(0)) == 3;
    const double width = static_cast<double>(*columns) /
                         static_cast<double>(is_packed ? attention.IntOr("q_num_heads", 1) : 1);
    constexpr size_t kPastKey = 4;
    return std::abs(attention.FloatOr("scale", 1 / std::sqrt(width))) * width * reach(0) *
           std::max(reach(1), reach(kPastKey));
  }

  const Peaks& peaks_;
  Dataflow<DrivenOutOfRange> is_driven_;
  Dataflow<GrowthAnalysis> growth_;
};

}  // namespace

std::vector<bool> FindOverflows(const Graph& graph, const Peaks& peaks) {
  std::vector<bool> overflows(graph.module().value_id_limit());
  OverflowSearch search(graph.module(), peaks);
  for (const Value* value : AllValuesOf(graph)) {
    overflows[value->id()] =
        IsFloat32(value) && value->constant() == nullptr && !search.Fits(*value);
  }
  return overflows;
}

}  // namespace tenon::onnx::half
