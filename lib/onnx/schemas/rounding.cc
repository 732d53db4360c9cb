// How a deviation of an operand travels through each of ONNX's operators, and where noise does.

#include "lib/onnx/schemas/rounding.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "lib/onnx/schemas/noisy_layers.h"
#include "tenon/ir/traits.h"
#include "tenon/onnx/op_names.h"

namespace tenon::onnx {
namespace {

using Sensitivity = Deviation (*)(const Node&, size_t input, Deviation in_outputs);

bool IsOneOf(const Node& node, std::initializer_list<OpName> names) {
  return std::ranges::any_of(names, [&](const OpName& name) { return node.Is(name); });
}

// Whether `value` is a constant whose every element passes.
template <class Test>
bool AllElements(const Value* value, const Test& test) {
  const Tensor* tensor = value != nullptr ? value->constant_tensor() : nullptr;
  if (tensor == nullptr || !(IsFloat(tensor->element_type()) || IsInteger(tensor->element_type())))
    return false;
  for (int64_t i = 0; i < tensor->size(); ++i) {
    if (!test(tensor->DoubleAt(i))) return false;
  }
  return true;
}

bool IsAtLeast(const Value* value, double least) {
  return AllElements(value, [=](double number) { return number >= least; });
}

// The node that made the elements of `value`, before they were averaged, summed or moved. The
// proofs below look a few nodes back, and fail if that is not far enough.
const Node* Origin(const Value& value) {
  const Node* node = value.producer();
  for (int step = 0; step < 4 && node != nullptr && node->num_inputs() > 0; ++step) {
    const bool moves = HasTrait(*node, Trait::kMovesData) && SoleDataInput(*node) != nullptr;
    if (!moves && !IsOneOf(*node, {kReduceMean, kReduceSum, kCumSum, kAveragePool,
                                   kGlobalAveragePool, kCast})) {
      break;
    }
    node = node->input().producer();
  }
  return node;
}

bool IsOfSquares(const Value& value) {
  const Node* node = Origin(value);
  if (node == nullptr) return false;
  if (node->Is(kPow)) return AllElements(&node->input(1), [](double power) { return power == 2; });
  return node->Is(kReduceSumSquare) || (node->Is(kMul) && &node->input(0) == &node->input(1));
}

bool IsNeverNegative(const Value& value) {
  const Node* node = Origin(value);
  if (node == nullptr) return false;
  return IsOfSquares(value) || IsAtLeast(&node->output(), 0) ||
         IsOneOf(*node, {kAbs, kExp, kRelu, kSigmoid, kSoftmax, kSoftplus, kSqrt, kReduceL1,
                         kReduceL2, kHardSigmoid});
}

// Its result is as near to zero as its operand, in proportion.
Deviation Carries(const Node& /*node*/, size_t /*input*/, Deviation in_outputs) {
  return in_outputs;
}

// Its other float operands give sizes or positions.
template <Sensitivity kOfData>
Deviation FirstOnly(const Node& node, size_t input, Deviation in_outputs) {
  return input == 0 ? kOfData(node, input, in_outputs) : Deviation::kAny;
}

// The last bits of an operand may be all that is left in the result: 3 - 3.0000002.
Deviation Cancels(const Node& /*node*/, size_t /*input*/, Deviation in_outputs) {
  return (in_outputs & Deviation::kNearZero) != Deviation::kNone ? Deviation::kAny : in_outputs;
}

// Its result is never near zero because its operand is.
Deviation LeavesZero(const Node& /*node*/, size_t /*input*/, Deviation in_outputs) {
  return in_outputs & Deviation::kLastBits;
}

// It has a pole at zero, or is not defined below.
template <Sensitivity kElsewhere>
Deviation Magnifies(const Node& node, size_t input, Deviation in_outputs) {
  return kElsewhere(node, input, in_outputs) | Deviation::kNearZero;
}

// It jumps, but takes both zeros alike.
Deviation Steps(const Node& /*node*/, size_t /*input*/, Deviation in_outputs) {
  return in_outputs | Deviation::kLastBits;
}

Deviation Ignores(const Node& /*node*/, size_t /*input*/, Deviation /*in_outputs*/) {
  return Deviation::kNone;
}

Deviation OfReduction(const Node& node, size_t input, Deviation in_outputs) {
  if (Cancels(node, input, in_outputs) == in_outputs) return in_outputs;
  return IsNeverNegative(node.input()) ? in_outputs : Deviation::kAny;
}

Deviation OfAdd(const Node& node, size_t input, Deviation in_outputs) {
  if ((in_outputs & Deviation::kNearZero) == Deviation::kNone) return in_outputs;
  const Value& term = node.input(input);
  const Value& other = node.input(1 - input);
  if (!IsNeverNegative(term) || !IsNeverNegative(other)) return Deviation::kAny;
  // What is a rounding beside 1 is one beside 1/16 too. Squared, it is nothing beside the
  // usual epsilons of 1e-5 and 1e-6.
  const double enough = IsOfSquares(term) ? 0x1p-24 : 0x1p-4;
  return IsAtLeast(&other, enough) ? LeavesZero(node, input, in_outputs) : in_outputs;
}

Deviation OfDiv(const Node& node, size_t input, Deviation in_outputs) {
  return input == 0 ? in_outputs : Magnifies<Carries>(node, input, in_outputs);
}

// A phase or a power multiplies a rounding, and float16 has no digits to spare for that.
bool IsOfHalves(const Node& node) {
  return node.input().type().element_type() == ElementType::kFloat16;
}

Deviation OfWave(const Node& node, size_t input, Deviation in_outputs) {
  return IsOfHalves(node) ? Deviation::kAny : Cancels(node, input, in_outputs);
}

Deviation OfPow(const Node& node, size_t input, Deviation in_outputs) {
  if (IsOfHalves(node) && node.input(1).constant() == nullptr) return Deviation::kAny;
  if (input == 1) {
    // A negative base has powers only for whole exponents.
    const bool is_smooth = AllElements(&node.input(0), [](double base) { return base > 0; });
    return is_smooth ? LeavesZero(node, input, in_outputs) : Deviation::kAny;
  }
  const auto is_counting = [](double power) { return power >= 1 && power == std::trunc(power); };
  return AllElements(&node.input(1), is_counting) ? in_outputs : in_outputs | Deviation::kNearZero;
}

// To integers, bools, strings and the 8-bit floats, a cast is a step.
bool CastsToWideFloat(const Node& node) {
  const ElementType to =
      node.Is(kCast) ? ElementTypeFromNumber(node.IntOr("to", 0)).value_or(ElementType::kUnknown)
                     : node.input(1).type().element_type();
  return IsFloat(to) && BitWidth(to) >= 16;
}

Deviation OfCast(const Node& node, size_t input, Deviation in_outputs) {
  if (input > 0) return Deviation::kNone;
  if (CastsToWideFloat(node)) return in_outputs;
  const ElementType to = node.output().type().element_type();
  return IsInteger(to) || to == ElementType::kBool ? Deviation::kLastBits : Deviation::kAny;
}

Deviation OfMaxPool(const Node& node, size_t input, Deviation in_outputs) {
  return node.num_outputs() > 1 ? Steps(node, input, in_outputs) : in_outputs;
}

// A gate of an activation: Sigmoid(x), or 1 + Erf(x).
bool IsGate(const Value* value) {
  const Node* node = value->producer();
  if (node != nullptr && node->Is(kAdd)) {
    return std::ranges::any_of(node->inputs(), [](const Value* term) {
      return term->ProducedBy(kErf) != nullptr || term->ProducedBy(kTanh) != nullptr;
    });
  }
  return node != nullptr && node->Is(kSigmoid);
}

bool HasNoZero(const Value* value) {
  return AllElements(value, [](double number) { return number != 0; });
}

// Noise times a mask is exactly 0 in places, and noise over its own maximum exactly 1.
Noise NoiseOfProduct(const Node& node) {
  if (std::ranges::any_of(node.inputs(), HasNoZero)) return Noise::kIfAny;
  if (node.Is(kMul))
    return std::ranges::any_of(node.inputs(), IsGate) ? Noise::kIfAny : Noise::kIfAll;
  const Node* divisor = node.input(1).producer();
  return divisor != nullptr && IsOneOf(*divisor, {kSqrt, kReduceSum, kAdd}) ? Noise::kIfFirst
                                                                            : Noise::kNever;
}

struct Family {
  Sensitivity sensitivity;
  Noise noise;
  std::vector<OpName> names;
};

// Noise ends where an element may be replaced by a constant, or saturate to one: a Clip gives
// exactly its bound, and a Sigmoid exactly 1. Operators that move data get their hooks by trait.
const Family* FindFamily(const OpName& name) {
  static const Family kFamilies[] = {
      {FirstOnly<Carries>,
       Noise::kIfFirst,
       {kDropout, kReverseSequence, kOptional, kOptionalGetElement, kSequenceAt, kSequenceErase,
        kSplitToSequence, kReduceMax, kReduceMin, kGlobalMaxPool, kConcatFromSequence}},
      {Carries,
       Noise::kIfAll,
       {kWhere, kMax, kMin, kSequenceConstruct, kSequenceInsert, kTensorScatter}},
      {Cancels, Noise::kIfAll, {kScatter, kScatterElements, kScatterND}},
      {Carries,
       Noise::kIfAny,
       {kMul, kNeg, kAbs, kLeakyRelu, kPRelu, kReduceProd, kCumProd, kSinh, kAsinh, kAtan,
        kSoftsign, kReduceL1, kReduceL2, kReduceSumSquare, kLpPool, kGlobalLpPool, kLRN,
        kRMSNormalization}},
      {Carries,
       Noise::kNever,
       {kRelu, kClip, kPad, kTrilu, kCenterCropPad, kMaxUnpool, kTanh, kErf, kElu, kSelu, kCelu,
        kGelu, kMish, kSwish}},
      {Cancels,
       Noise::kIfAny,
       {kSub,
        kSum,
        kMean,
        kEinsum,
        kDet,
        kDFT,
        kSTFT,
        kCol2Im,
        kAffineGrid,
        kBatchNormalization,
        kInstanceNormalization,
        kLayerNormalization,
        kGroupNormalization,
        kMeanVarianceNormalization,
        kReduceLogSumExp,
        kNegativeLogLikelihoodLoss,
        kSoftmaxCrossEntropyLoss,
        kRotaryEmbedding,
        kAttention,
        kMatMul,
        kGemm,
        kConv,
        kConvTranspose}},
      {Cancels, Noise::kNever, {kHardSigmoid, kHardSwish, kLogSoftmax, kRNN, kGRU, kLSTM}},
      {OfReduction,
       Noise::kIfFirst,
       {kReduceSum, kReduceMean, kCumSum, kAveragePool, kGlobalAveragePool}},
      {Steps,
       Noise::kNever,
       {kFloor, kCeil, kRound, kSign, kEqual, kLess, kLessOrEqual, kGreater, kGreaterOrEqual,
        kArgMax, kArgMin, kHardmax, kNonZero, kThresholdedRelu, kShrink, kQuantizeLinear}},
      {LeavesZero, Noise::kIfFirst, {kExp, kCosh, kSoftplus}},
      {LeavesZero, Noise::kNever, {kSigmoid, kSoftmax}},
      {Magnifies<Carries>, Noise::kIfFirst, {kSqrt, kReciprocal, kLpNormalization}},
      {Magnifies<Cancels>, Noise::kIfFirst, {kLog}},
      {FirstOnly<Cancels>, Noise::kIfFirst, {kResize, kUpsample}},
      {FirstOnly<Cancels>, Noise::kNever, {kGridSample, kRoiAlign}},
      {Ignores,
       Noise::kNever,
       {kShape, kSize, kSequenceLength, kOptionalHasElement, kEyeLike, kIsNaN, kIsInf}},
      {OfWave, Noise::kIfFirst, {kSin, kCos}},
      {OfAdd, Noise::kIfAny, {kAdd}},
      {OfDiv, Noise::kIfAny, {kDiv}},
      {OfPow, Noise::kIfAny, {kPow}},
      {OfCast, Noise::kIfFirst, {kCast, kCastLike}},
      {OfMaxPool, Noise::kIfFirst, {kMaxPool}},
  };
  const auto* const found = std::ranges::find_if(kFamilies, [&](const Family& family) {
    return std::ranges::find(family.names, name) != family.names.end();
  });
  return found != std::end(kFamilies) ? found : nullptr;
}

}  // namespace

void AddRounding(const OpName& name, OpDef& def) {
  const Family* family = FindFamily(name);
  if (family == nullptr) return;
  def.sensitivity = family->sensitivity;
  def.noise = [noise = family->noise](const Node& node) {
    if (IsOneOf(node, {kCast, kCastLike}) && !CastsToWideFloat(node)) return Noise::kNever;
    if (IsOneOf(node, {kMul, kDiv})) return NoiseOfProduct(node);
    return IsNoisyLayer(node) ? Noise::kAlways : noise;
  };
}

}  // namespace tenon::onnx
