// These stay float32:
// - powers, sums, exponentials and constants out of range, up to an operator that bounds them, as
//   Softmax does a mask;
// - sizes and counts, and what leads to a sine, a rounding, an integer, a logarithm or a divisor,
//   back to the last trained layer.

#include "passes/onnx/half/precision.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "passes/onnx/rules/rule_support.h"
#include "tenon/ir/control_flow.h"
#include "tenon/onnx/ops.h"

namespace tenon::onnx::half {
namespace {

// A quarter of float16's largest number, so that a few such masks and a score can be added.
constexpr float kLargestFloat16Constant = 0x1p14F;
// Below this, float16 has fewer digits.
constexpr float kSmallestNormalFloat16 = 0x1p-14F;
// Above this, bfloat16 rounds to infinity.
constexpr float kLargestBFloat16 = 0x1.fep127F;

using rules::IsAnyOf;

bool Normalizes(const Node& node) {
  return IsAnyOf(node, {kSoftmax, kHardmax, kLayerNormalization, kRMSNormalization,
                        kBatchNormalization, kInstanceNormalization, kGroupNormalization,
                        kLpNormalization, kMeanVarianceNormalization});
}

bool BoundsItsResult(const Node& node) {
  return Normalizes(node) || IsAnyOf(node, {kSigmoid, kHardSigmoid, kTanh, kErf, kSin, kCos, kAtan,
                                            kSoftsign, kSign, kLog});
}

bool MayOverflow(const Node& node) {
  if (node.Is(kMul)) return &node.input(0) == &node.input(1);
  if (node.Is(kScatterND) || node.Is(kScatterElements)) {
    return node.StringOr("reduction", "") == "add" || node.StringOr("reduction", "") == "mul";
  }
  return IsAnyOf(node, {kReduceSumSquare, kReduceSum, kReduceL1, kReduceProd, kCumSum, kCumProd,
                        kExp, kCosh, kSinh, kDet});
}

// Nothing unless it is a Pow by one known number.
std::optional<double> ExponentOf(const Node& node) {
  const Tensor* exponent = node.Is(kPow) ? node.input(1).constant_tensor() : nullptr;
  if (exponent == nullptr || exponent->size() != 1) return std::nullopt;
  return exponent->DoubleAt(0);
}

// An error in the last bits of such an operand is one in the first of the result.
bool DemandsDigits(const Node& node, size_t operand) {
  if (node.Is(kCast)) return IsInteger(node.output().type().element_type());
  return Precision::Steers(node, operand) ||
         IsAnyOf(node, {kSin, kCos, kTan, kFloor, kCeil, kRound, kMod, kRange, kBitCast}) ||
         (operand == 1 && IsAnyOf(node, {kGridSample, kRoiAlign, kMaxRoiPool}));
}

// A small operand makes a large result, so it must not be flushed to 0.
bool MagnifiesSmall(const Node& node, size_t operand) {
  const std::optional<double> exponent = ExponentOf(node);
  if (node.Is(kDiv)) return operand == 1;
  return operand == 0 && (node.Is(kLog) || node.Is(kReciprocal) || (exponent && *exponent < 0));
}

// The least and the greatest magnitude among the elements that are finite and not 0.
std::pair<float, float> Magnitudes(const Tensor& constant) {
  const std::span<const std::byte> bytes = constant.bytes();
  float least = std::numeric_limits<float>::infinity();
  float greatest = 0;
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(float)) {
    float element = 0;
    std::memcpy(&element, &bytes[offset], sizeof element);
    if (!std::isfinite(element) || element == 0) continue;
    least = std::min(least, std::abs(element));
    greatest = std::max(greatest, std::abs(element));
  }
  return {least, greatest};
}

// The values that a lane holds, in the node and in all its blocks.
std::vector<const Value*> ValuesOfLane(const Node& node, const Lane& lane) {
  std::vector<const Value*> values;
  if (lane.input) values.push_back(node.input_slot(*lane.input));
  if (lane.output) values.push_back(&node.output(*lane.output));
  for (const Block& block : node.children()) {
    if (lane.argument) values.push_back(&block.argument(*lane.argument));
    if (lane.result) values.push_back(&block.result(*lane.result));
  }
  std::erase(values, nullptr);
  return values;
}

std::vector<Lane> LanesOf(const Node& node) {
  const std::optional<ControlFlow> flow = ControlFlow::Of(node);
  return flow ? flow->lanes() : std::vector<Lane>();
}

}  // namespace

Precision::Precision(const Graph& graph, ElementType target)
    : target_(target),
      ranges_(graph.module().value_id_limit(), Range::kPlain),
      is_demanded_(ranges_.size()),
      may_be_small_(ranges_.size()) {
  for (const Node& node : graph.Walk()) {
    for (const Value& output : node.outputs()) {
      const Tensor* constant = IsFloat32(&output) ? output.constant_tensor() : nullptr;
      if (constant != nullptr) ranges_[output.id()] = RangeOf(*constant);
    }
  }
  for (const Value& input : graph.arguments()) {
    const Attribute& weight = graph.input_ports()[input.index()].default_value;
    if (IsFloat32(&input) && weight.kind() == AttributeKind::kTensor) {
      ranges_[input.id()] = RangeOf(weight.AsTensor());
    }
  }
  while (SpreadRanges(graph)) {
  }
  while (SpreadDemands(graph)) {
  }
  SpreadSmallValues(graph);
}

bool Precision::Steers(const Node& node, size_t operand) {
  return operand > 0 && IsAnyOf(node, {kResize, kUpsample, kDropout});
}

Precision::Range Precision::RangeOf(const Value* value) const {
  return IsFloat32(value) && value->id() < ranges_.size() ? ranges_[value->id()] : Range::kFixed;
}

Precision::Range Precision::RangeOf(const Tensor& constant) const {
  if (constant.element_type() != ElementType::kFloat32) return Range::kHuge;
  const float largest = Magnitudes(constant).second;
  if (target_ == ElementType::kBFloat16)
    return largest > kLargestBFloat16 ? Range::kHuge : Range::kFixed;
  if (largest > kLargestFloat16Constant) return Range::kHuge;
  return largest > 0 && largest < kSmallestNormalFloat16 ? Range::kTiny : Range::kFixed;
}

// A product of positions and frequencies is none, though it may be written as one.
bool Precision::IsLayer(const Node& node) const {
  if (node.Is(kMatMul)) {
    const Type left = node.input().type();
    if (left.has_rank() && left.rank() > 0 && left.dims().back() == 1) return false;
    return std::ranges::any_of(node.inputs(), [&](const Value* operand) {
      const Tensor* weight = operand->constant_tensor();
      return weight != nullptr
                 ? std::ranges::count(weight->shape(), weight->size()) == 0
                 : RangeOf(operand) != Range::kFixed && RangeOf(operand) != Range::kDelicate;
    });
  }
  return IsAnyOf(node, {kConv, kConvTranspose, kGemm, kLSTM, kGRU, kRNN, kAttention});
}

Precision::Range Precision::RangeOfResults(const Node& node) const {
  if (node.Is(kCast) || node.Is(kCastLike)) {
    if (IsFloat32(&node.input())) return RangeOf(&node.input());
    const ElementType from = node.input().type().element_type();
    return IsInteger(from) && BitWidth(from) > 8 ? Range::kDelicate : Range::kPlain;
  }
  if (node.Is(kConstantOfShape)) {
    const Attribute* value = node.FindAttribute("value");
    return value != nullptr ? RangeOf(value->AsTensor()) : Range::kFixed;
  }
  if (node.Is(kRange)) return Range::kDelicate;
  if (IsLayer(node)) {
    const auto is_huge = [&](const Value* operand) { return RangeOf(operand) == Range::kHuge; };
    const bool is_linear = IsAnyOf(node, {kConv, kConvTranspose, kGemm, kMatMul});
    return is_linear && std::ranges::any_of(node.inputs(), is_huge) ? Range::kHuge : Range::kPlain;
  }
  if (!node.op().is_known || BoundsItsResult(node) ||
      std::ranges::none_of(node.inputs(), IsFloat32)) {
    return Range::kPlain;
  }
  return RangeOfArithmetic(node);
}

Precision::Range Precision::RangeOfArithmetic(const Node& node) const {
  // bfloat16 has the range of float32.
  const bool may_overflow = target_ == ElementType::kFloat16;
  const Range first = RangeOf(node.optional_input(0));
  const std::optional<double> exponent = ExponentOf(node);
  const bool shrinks = node.Is(kSqrt) || (exponent && *exponent > 0 && *exponent <= 1);
  if (shrinks) return std::min(first, Range::kDelicate);
  if (node.Is(kReduceL2) || node.Is(kReciprocal) || (exponent && *exponent < 0)) {
    return Range::kDelicate;
  }
  if (MayOverflow(node) || node.Is(kPow)) return may_overflow ? Range::kHuge : Range::kDelicate;

  Range most = Range::kFixed;
  bool has_activation = false;
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    if (Steers(node, i)) continue;
    Range range = RangeOf(node.input_slot(i));
    // A huge divisor or bound makes nothing huge.
    if (i > 0 && range == Range::kHuge && (node.Is(kDiv) || node.Is(kClip)))
      range = Range::kDelicate;
    has_activation |= range == Range::kPlain;
    most = std::max(most, range);
  }
  if (const Tensor* divisor = node.Is(kDiv) ? node.input(1).constant_tensor() : nullptr;
      may_overflow && divisor != nullptr && Magnitudes(*divisor).first < kSmallestNormalFloat16) {
    return Range::kHuge;
  }
  if (node.Is(kDiv) && first == Range::kHuge && RangeOf(&node.input(1)) >= Range::kDelicate) {
    return Range::kDelicate;
  }
  if (most == Range::kTiny) return Range::kDelicate;
  return most == Range::kDelicate && has_activation ? Range::kPlain : most;
}

bool Precision::SpreadRanges(const Block& block) {
  bool has_changed = false;
  for (const Node& node : block.nodes()) {
    if (node.num_blocks() == 0) {
      if (std::ranges::none_of(node.outputs(), [](const Value& v) { return IsFloat32(&v); }) ||
          node.output().constant_tensor() != nullptr) {
        continue;
      }
      const Range range = RangeOfResults(node);
      for (const Value& output : node.outputs()) ranges_[output.id()] = range;
      continue;
    }
    for (const Block& child : node.children()) has_changed |= SpreadRanges(child);
    for (const Lane& lane : LanesOf(node)) {
      Range most = Range::kPlain;
      for (const Value* value : ValuesOfLane(node, lane)) most = std::max(most, RangeOf(value));
      if (lane.output) ranges_[node.output(*lane.output).id()] = most;
      for (const Block& child : node.children()) {
        if (!lane.argument || !IsFloat32(&child.argument(*lane.argument))) continue;
        has_changed |= std::exchange(ranges_[child.argument(*lane.argument).id()], most) != most;
      }
    }
  }
  return has_changed;
}

bool Precision::SpreadDemands(const Block& block) {
  const auto is_demanded = [&](const Value* value) -> bool { return is_demanded_[value->id()]; };
  bool has_changed = false;
  for (const Node* node = block.last(); node != nullptr; node = node->previous()) {
    for (const Lane& lane : LanesOf(*node)) {
      const std::vector<const Value*> values = ValuesOfLane(*node, lane);
      if (std::ranges::none_of(values, is_demanded) || std::ranges::all_of(values, is_demanded))
        continue;
      for (const Value* value : values) is_demanded_[value->id()] = true;
      has_changed = true;
    }
    for (const Block& child : node->children()) has_changed |= SpreadDemands(child);
    if (node->num_blocks() > 0) {
      // A lane's argument may have become demanded just now.
      for (const Lane& lane : LanesOf(*node)) {
        const std::vector<const Value*> values = ValuesOfLane(*node, lane);
        has_changed |=
            std::ranges::any_of(values, is_demanded) && !std::ranges::all_of(values, is_demanded);
      }
      continue;
    }
    // What a trained layer gives is no more exact than 16 bits are.
    const bool passes_on = std::ranges::any_of(node->outputs(),
                                               [&](const Value& output) {
                                                 return IsFloat32(&output) && is_demanded(&output);
                                               }) &&
                           !IsLayer(*node) && !Normalizes(*node);
    for (size_t i = 0; i < node->num_inputs(); ++i) {
      const Value* operand = node->input_slot(i);
      if (IsFloat32(operand) && (passes_on || DemandsDigits(*node, i)))
        is_demanded_[operand->id()] = true;
    }
  }
  return has_changed;
}

bool Precision::IsMagnified(const Node& node, size_t operand) const {
  return target_ == ElementType::kFloat16 && MagnifiesSmall(node, operand) &&
         RangeOf(node.input_slot(operand)) != Range::kFixed;
}

// A sum of squares or a layer's result is no smaller for being made of 16 bits. Nor is what a
// Sigmoid or a Softmax is given.
void Precision::SpreadSmallValues(const Block& block) {
  for (const Node* node = block.last(); node != nullptr; node = node->previous()) {
    for (const Block& child : node->children()) SpreadSmallValues(child);
    const bool passes_on = node->num_outputs() > 0 && may_be_small_[node->output().id()] &&
                           RangeOf(&node->output()) != Range::kHuge && !IsLayer(*node) &&
                           !BoundsItsResult(*node) && !node->Is(kSoftplus);
    for (size_t i = 0; i < node->num_inputs(); ++i) {
      const Value* operand = node->input_slot(i);
      if (RangeOf(operand) != Range::kFixed && (passes_on || IsMagnified(*node, i))) {
        may_be_small_[operand->id()] = true;
      }
    }
  }
}

bool Precision::Fits(const Value& value) const {
  return RangeOf(&value) <= Range::kPlain &&
         !(value.id() < ranges_.size() && (is_demanded_[value.id()] || may_be_small_[value.id()]));
}

bool Precision::Allows(const Node& node) const {
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    if (!IsFloat32(node.input_slot(i)) || Steers(node, i)) continue;
    if (DemandsDigits(node, i) || IsMagnified(node, i) ||
        RangeOf(node.input_slot(i)) > Range::kPlain)
      return false;
  }
  return IsLayer(node) || std::ranges::all_of(node.outputs(), [&](const Value& output) {
           return !IsFloat32(&output) || Fits(output);
         });
}

bool Precision::IsStorableWeight(const Node& node, size_t operand) const {
  return IsLayer(node) && node.input(operand).constant_tensor() != nullptr &&
         Fits(node.input(operand));
}

}  // namespace tenon::onnx::half
