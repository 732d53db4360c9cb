// Powers, sums, exponentials and constants out of range are huge, up to an operator that bounds
// them, as Softmax does a mask.

#include "passes/onnx/half/ranges.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "passes/onnx/bounds/elements.h"
#include "passes/onnx/bounds/magnitudes.h"
#include "passes/onnx/rules/rule_support.h"
#include "tenon/analysis/dataflow.h"
#include "tenon/ir/float_ranges.h"
#include "tenon/ir/traits.h"

namespace tenon::onnx::half {
namespace {

using rules::IsAnyOf;

// A quarter of float16's largest number, so that a few such masks and a score can be added.
constexpr double kLargestFloat16Constant = 0x1p14;

bool SumsOrGrows(const Node& node) {
  if (node.Is(kMul)) return &node.input(0) == &node.input(1);
  if (node.Is(kScatterND) || node.Is(kScatterElements)) {
    return node.StringOr("reduction", "") == "add" || node.StringOr("reduction", "") == "mul";
  }
  return IsAnyOf(node, {kReduceSumSquare, kReduceSum, kReduceL1, kReduceProd, kCumSum, kCumProd,
                        kExp, kCosh, kSinh, kDet, kPow});
}

// The least and the greatest magnitude among the elements that are finite and not 0.
std::pair<double, double> ExtremeMagnitudes(const Tensor& constant) {
  double least = std::numeric_limits<double>::infinity();
  double greatest = 0;
  rules::ForEachElement(constant, [&](double element) {
    if (!std::isfinite(element) || element == 0) return;
    least = std::min(least, std::abs(element));
    greatest = std::max(greatest, std::abs(element));
  });
  return {least, greatest};
}

// A product of positions and frequencies is none, though it may be written as one.
bool IsLayerOf(const Node& node, Range first, Range second) {
  if (!node.Is(kMatMul)) {
    return IsLinearLayer(node) || IsAnyOf(node, {kLSTM, kGRU, kRNN, kAttention});
  }
  const Type left = node.input().type();
  if (left.has_rank() && left.rank() > 0 && left.dims().back() == 1) return false;
  const auto is_trained = [&](size_t operand, Range range) {
    const Tensor* weight = node.input(operand).constant_tensor();
    return weight != nullptr ? std::ranges::count(weight->shape(), weight->size()) == 0
                             : range != Range::kFixed && range != Range::kDelicate;
  };
  return is_trained(0, first) || is_trained(1, second);
}

// Whether it is added to what a Softmax reads, as a mask is.
bool IsAddedToScores(const Value& input) {
  constexpr size_t kMaskOfAttention = 3;
  std::vector<std::pair<const Value*, bool>> pending = {{&input, false}};
  absl::flat_hash_set<std::pair<const Value*, bool>> seen;
  while (!pending.empty()) {
    const auto [value, was_added] = pending.back();
    pending.pop_back();
    if (!seen.emplace(value, was_added).second) continue;
    for (const Use& use : value->uses()) {
      const Node& user = use.user();
      if (user.Is(kAttention) ? use.index() == kMaskOfAttention : user.Is(kSoftmax) && was_added) {
        return true;
      }
      const bool adds = IsAnyOf(user, {kAdd, kSum});
      if (!adds && !IsAnyOf(user, {kCast, kMax, kWhere}) && !HasTrait(user, Trait::kMovesData))
        continue;
      for (const Value& output : user.outputs()) pending.emplace_back(&output, was_added || adds);
    }
  }
  return false;
}

// What arithmetic makes of two operands.
Range Mixed(Range a, Range b) {
  const bool has_activation = a == Range::kPlain || b == Range::kPlain;
  return std::max(a, b) == Range::kDelicate && has_activation ? Range::kPlain : std::max(a, b);
}

// A greater Range may give a lesser one, as a huge divisor does. So a fact is the set of those that
// a value has on any path or trip, which only grows.
class RangeAnalysis {
 public:
  using Fact = unsigned;

  explicit RangeAnalysis(ElementType target) : target_(target) {}

  static Range Greatest(Fact set) { return static_cast<Range>(std::bit_width(set | 1U) - 1); }

  static Fact Join(Fact a, Fact b) { return a | b; }
  static Fact Regroup(Fact fact) { return fact; }
  static Fact Unknown(const Value& value) {
    return Only(MayBeFloat32(&value) ? Range::kPlain : Range::kFixed);
  }

  Fact AtPort(const Value& input) const {
    const Graph& graph = input.block().graph();
    if (!graph.is_main() || !IsFloat32(&input)) return Unknown(input);
    if (IsAddedToScores(input)) return Only(Range::kHuge);
    const Attribute& weight = graph.input_ports()[input.index()].default_value;
    return weight.kind() == AttributeKind::kTensor ? Only(OfConstant(weight.AsTensor()))
                                                   : Unknown(input);
  }

  Fact Forward(const Node& node, size_t output, std::span<const Fact> inputs) const {
    const Value& value = node.output(output);
    if (!MayBeFloat32(&value) || node.has_attribute_reference()) return Unknown(value);
    if (const Tensor* constant = value.constant_tensor()) return Only(OfConstant(*constant));
    const auto operand = [&](size_t i) {
      return node.optional_input(i) == nullptr || Steers(node, i) ? Only(Range::kFixed) : inputs[i];
    };
    Fact rest = Only(Range::kFixed);
    for (size_t i = 2; i < inputs.size(); ++i) {
      rest = Gather(rest, [&](Range a) {
        return Gather(operand(i), [&](Range b) { return Only(Mixed(a, b)); });
      });
    }
    return Gather(operand(0), [&](Range first) {
      return Gather(operand(1), [&](Range second) {
        return Gather(rest, [&](Range more) { return Only(OfResults(node, first, second, more)); });
      });
    });
  }

 private:
  static Fact Only(Range range) { return 1U << static_cast<unsigned>(range); }

  // The union of what `each` gives for the members of the set.
  template <class Each>
  static Fact Gather(Fact set, const Each& each) {
    Fact all = 0;
    for (; set != 0; set &= set - 1) all |= each(static_cast<Range>(std::countr_zero(set)));
    return all;
  }

  Range OfConstant(const Tensor& constant) const {
    if (constant.element_type() != ElementType::kFloat32) return Range::kFixed;
    const double largest = ExtremeMagnitudes(constant).second;
    if (target_ == ElementType::kBFloat16) {
      return largest > LargestFloat(target_) ? Range::kHuge : Range::kFixed;
    }
    if (largest > kLargestFloat16Constant) return Range::kHuge;
    return largest > 0 && largest < kSmallestNormalFloat16 ? Range::kTiny : Range::kFixed;
  }

  // `rest` stands for all operands after the second.
  Range OfResults(const Node& node, Range first, Range second, Range rest) const {
    if (node.Is(kCast) || node.Is(kCastLike)) {
      if (MayBeFloat32(&node.input())) return first;
      const ElementType from = node.input().type().element_type();
      if (from == ElementType::kFloat64 && rules::MagnitudeOf(node.input()).may_swamp) {
        return Range::kHuge;
      }
      return IsInteger(from) && BitWidth(from) > 8 ? Range::kDelicate : Range::kPlain;
    }
    if (node.Is(kConstantOfShape)) {
      const Attribute* value = node.FindAttribute("value");
      return value != nullptr ? OfConstant(value->AsTensor()) : Range::kFixed;
    }
    if (node.Is(kRange)) return Range::kDelicate;
    if (IsLayerOf(node, first, second)) {
      const bool is_huge = std::max({first, second, rest}) == Range::kHuge;
      return is_huge && IsLinearLayer(node) ? Range::kHuge : Range::kPlain;
    }
    if (!node.op().is_known || BoundsItsResult(node) ||
        std::ranges::none_of(node.inputs(), MayBeFloat32)) {
      return Range::kPlain;
    }
    return OfArithmetic(node, first, second, rest);
  }

  Range OfArithmetic(const Node& node, Range first, Range second, Range rest) const {
    // bfloat16 has the range of float32.
    const bool may_overflow = target_ == ElementType::kFloat16;
    const std::optional<double> exponent = ExponentOf(node);
    const bool shrinks = node.Is(kSqrt) || (exponent && *exponent > 0 && *exponent <= 1);
    if (shrinks) return std::min(first, Range::kDelicate);
    if (node.Is(kReduceL2) || node.Is(kReciprocal) || (exponent && *exponent < 0)) {
      return Range::kDelicate;
    }
    if (SumsOrGrows(node)) return may_overflow ? Range::kHuge : Range::kDelicate;
    if (node.Is(kDiv)) {
      const Tensor* divisor = node.input(1).constant_tensor();
      if (may_overflow && divisor != nullptr &&
          ExtremeMagnitudes(*divisor).first < kSmallestNormalFloat16) {
        return Range::kHuge;
      }
      if (first == Range::kHuge && second >= Range::kDelicate) return Range::kDelicate;
    }
    // A huge divisor or bound makes nothing huge.
    const auto tamed = [&](Range range) {
      return range == Range::kHuge && IsAnyOf(node, {kDiv, kClip}) ? Range::kDelicate : range;
    };
    const Range most = Mixed(Mixed(first, tamed(second)), tamed(rest));
    return most == Range::kTiny ? Range::kDelicate : most;
  }

  ElementType target_;
};

}  // namespace

bool MayBeFloat32(const Value* value) {
  if (value == nullptr) return false;
  const Type type = value->type();
  return IsFloat32(value) || type.is_unknown() ||
         (type.is_tensor() && type.element_type() == ElementType::kUnknown);
}

bool Steers(const Node& node, size_t operand) {
  return operand > 0 && IsAnyOf(node, {kResize, kUpsample, kDropout});
}

bool Normalizes(const Node& node) {
  return IsAnyOf(node, {kSoftmax, kHardmax, kLayerNormalization, kRMSNormalization,
                        kBatchNormalization, kInstanceNormalization, kGroupNormalization,
                        kLpNormalization, kMeanVarianceNormalization});
}

bool BoundsItsResult(const Node& node) {
  return Normalizes(node) || IsAnyOf(node, {kSigmoid, kHardSigmoid, kTanh, kErf, kSin, kCos, kAtan,
                                            kSoftsign, kSign, kLog});
}

bool IsLinearLayer(const Node& node) {
  return IsAnyOf(node, {kConv, kConvTranspose, kGemm, kMatMul});
}

std::optional<double> ExponentOf(const Node& node) {
  const Tensor* exponent = node.Is(kPow) ? node.input(1).constant_tensor() : nullptr;
  if (exponent == nullptr || exponent->size() != 1) return std::nullopt;
  return exponent->DoubleAt(0);
}

Ranges::Ranges(const Module& module, ElementType target) : by_id_(module.value_id_limit()) {
  Dataflow<RangeAnalysis> sets(module, RangeAnalysis(target));
  for (const Graph* graph : module.graphs()) {
    for (const Value* value : AllValuesOf(*graph)) {
      if (MayBeFloat32(value)) by_id_[value->id()] = RangeAnalysis::Greatest(sets(*value));
    }
  }
}

Range Ranges::of(const Value* value) const {
  return value != nullptr && value->id() < by_id_.size() ? by_id_[value->id()] : Range::kFixed;
}

bool Ranges::IsLayer(const Node& node) const {
  return IsLayerOf(node, of(node.optional_input(0)), of(node.optional_input(1)));
}

std::vector<const Value*> AllValuesOf(const Graph& graph) {
  std::vector<const Value*> values;
  for (const Value& argument : graph.arguments()) values.push_back(&argument);
  for (const Node& node : graph.Walk()) {
    for (const Block& block : node.children()) {
      for (const Value& argument : block.arguments()) values.push_back(&argument);
    }
    for (const Value& output : node.outputs()) values.push_back(&output);
  }
  return values;
}

}  // namespace tenon::onnx::half
