// Sizes and counts stay float32, and so does what leads to a sine, a rounding, an integer, a
// logarithm or a divisor, back to the last trained layer.

#include "passes/onnx/half/precision.h"

#include <algorithm>

#include "passes/onnx/rules/rule_support.h"
#include "tenon/analysis/dataflow.h"

namespace tenon::onnx::half {
namespace {

// An error in the last bits of such an operand is one in the first of the result.
bool DemandsDigits(const Node& node, size_t operand) {
  if (node.Is(kCast)) return IsInteger(node.output().type().element_type());
  return Steers(node, operand) ||
         rules::IsAnyOf(node, {kSin, kCos, kTan, kFloor, kCeil, kRound, kMod, kRange, kBitCast}) ||
         (operand == 1 && rules::IsAnyOf(node, {kGridSample, kRoiAlign, kMaxRoiPool}));
}

// A small operand makes a large result, so it must not be flushed to 0.
bool IsMagnified(const Node& node, size_t operand, const Ranges& ranges, ElementType target) {
  if (target != ElementType::kFloat16 || ranges.of(node.input_slot(operand)) == Range::kFixed) {
    return false;
  }
  if (node.Is(kDiv)) return operand == 1;
  return operand == 0 &&
         (node.Is(kLog) || node.Is(kReciprocal) || ExponentOf(node).value_or(0) < 0);
}

struct DemandAnalysis {
  struct Fact {
    bool digits = false;
    // It may be near 0, and a logarithm or a division then shows all its digits.
    bool small_values = false;
    bool operator==(const Fact&) const = default;
  };

  static Fact Join(Fact a, Fact b) {
    return {a.digits || b.digits, a.small_values || b.small_values};
  }
  static Fact Unknown(const Value& /*value*/) { return {}; }
  static Fact Regroup(Fact fact) { return fact; }

  Fact Backward(const Node& node, size_t input, std::span<const Fact> outputs) const {
    const Value* operand = node.input_slot(input);
    if (!MayBeFloat32(operand)) return {};
    // What a trained layer gives is no more exact than 16 bits are.
    const bool is_layer = ranges->IsLayer(node);
    const bool passes_digits =
        std::ranges::any_of(outputs, &Fact::digits) && !is_layer && !Normalizes(node);
    // A sum of squares or a layer's result is no smaller for being made of 16 bits. Nor is what a
    // Sigmoid or a Softmax is given.
    const bool passes_small_values = !outputs.empty() && outputs[0].small_values && !is_layer &&
                                     ranges->of(&node.output()) != Range::kHuge &&
                                     !BoundsItsResult(node) && !node.Is(kSoftplus) &&
                                     ranges->of(operand) != Range::kFixed;
    return {passes_digits || DemandsDigits(node, input),
            passes_small_values || IsMagnified(node, input, *ranges, target)};
  }

  const Ranges* ranges;
  ElementType target;
};

}  // namespace

Precision::Precision(const Graph& graph, ElementType target, std::vector<bool> overflows)
    : target_(target),
      ranges_(graph.module(), target),
      overflows_(std::move(overflows)),
      needs_digits_(graph.module().value_id_limit()) {
  Dataflow<DemandAnalysis> demands(graph.module(), {&ranges_, target});
  for (const Value* value : AllValuesOf(graph)) {
    if (!IsFloat32(value)) continue;
    needs_digits_[value->id()] = demands(*value) != DemandAnalysis::Fact();
    if (Overflows(*value) && !needs_digits_[value->id()] && ranges_.of(value) <= Range::kPlain) {
      ++num_overflowing_;
    }
  }
}

bool Precision::Overflows(const Value& value) const {
  return value.id() < overflows_.size() && overflows_[value.id()];
}

bool Precision::Fits(const Value& value) const {
  return ranges_.of(&value) <= Range::kPlain && !Overflows(value) &&
         !(value.id() < needs_digits_.size() && needs_digits_[value.id()]);
}

bool Precision::Allows(const Node& node) const {
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const Value* operand = node.input_slot(i);
    if (!IsFloat32(operand) || Steers(node, i)) continue;
    if (DemandsDigits(node, i) || IsMagnified(node, i, ranges_, target_) ||
        ranges_.of(operand) > Range::kPlain || Overflows(*operand)) {
      return false;
    }
  }
  const bool is_layer = ranges_.IsLayer(node);
  return std::ranges::all_of(node.outputs(), [&](const Value& output) {
    return !IsFloat32(&output) || (is_layer ? !Overflows(output) : Fits(output));
  });
}

bool Precision::IsStorableWeight(const Node& node, size_t operand) const {
  return ranges_.IsLayer(node) && node.input(operand).constant_tensor() != nullptr &&
         Fits(node.input(operand));
}

}  // namespace tenon::onnx::half
