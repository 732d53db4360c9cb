#include "lib/onnx/schemas/cannot_fail.h"

#include <algorithm>
#include <span>

#include "tenon/onnx/ops.h"
#include "tenon/shape/inference.h"

namespace tenon::onnx {
namespace {

// These take one tensor of any shape and any contents.
constexpr OpName kTotalOnOneTensor[] = {
    kAbs,         kCeil,       kCos,      kElu,   kErf,   kExp,       kFloor, kGelu,
    kHardSigmoid, kHardSwish,  kIdentity, kIsInf, kIsNaN, kLeakyRelu, kLog,   kNeg,
    kNot,         kReciprocal, kRelu,     kRound, kShape, kSigmoid,   kSign,  kSin,
    kSize,        kSoftplus,   kSoftsign, kSqrt,  kTan,   kTanh};
// These take any tensors that broadcast.
constexpr OpName kTotalIfBroadcast[] = {kAdd,  kAnd,         kEqual, kGreater, kGreaterOrEqual,
                                        kLess, kLessOrEqual, kMax,   kMin,     kMul,
                                        kOr,   kSub,         kSum,   kWhere,   kXor};
// These take any tensor of a rank that their axes fit.
constexpr OpName kTotalIfRanked[] = {kTranspose, kUnsqueeze};
// Inference checks all that these need, if it knows every size and the other operands.
constexpr OpName kTotalIfSized[] = {kFlatten,   kLogSoftmax, kReduceMax, kReduceMean, kReduceMin,
                                    kReduceSum, kReshape,    kSlice,     kSoftmax,    kSqueeze};

bool ProvablyBroadcast(std::span<const Dim> a, std::span<const Dim> b) {
  for (size_t i = 1; i <= std::min(a.size(), b.size()); ++i) {
    const Dim p = a[a.size() - i];
    const Dim q = b[b.size() - i];
    if (!(p == q || p == 1 || q == 1)) return false;
  }
  return true;
}

bool OperandsBroadcast(const Node& node) {
  const auto is_scalar = [](Type type) { return type.has_rank() && type.rank() == 0; };
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      const Type a = node.input(i).type();
      const Type b = node.input(j).type();
      if (&node.input(i) == &node.input(j) || is_scalar(a) || is_scalar(b)) continue;
      if (!a.has_rank() || !b.has_rank() || !ProvablyBroadcast(a.dims(), b.dims())) return false;
    }
  }
  return true;
}

// ONNX Runtime's MatMul does not broadcast to an empty batch, unless the right operand is a matrix.
bool BatchesFit(std::span<const Dim> left, std::span<const Dim> right) {
  if (right.empty()) return true;
  const auto is_filled = [](Dim size) { return size.is_number() && size.number() > 0; };
  for (size_t i = 1; i <= std::max(left.size(), right.size()); ++i) {
    const Dim p = i <= left.size() ? left[left.size() - i] : Dim(1);
    const Dim q = i <= right.size() ? right[right.size() - i] : Dim(1);
    if (!(p == q || (p == 1 && is_filled(q)) || (q == 1 && is_filled(p)))) return false;
  }
  return true;
}

bool MatricesFit(const Node& product) {
  const Type a = product.input(0).type();
  const Type b = product.input(1).type();
  if (!a.has_rank() || !b.has_rank() || a.rank() < 2 || b.rank() < 2) return false;
  const bool is_a_turned = product.IntOr("transA", 0) != 0;
  const bool is_b_turned = product.IntOr("transB", 0) != 0;
  if (!(a.dim(a.rank() - (is_a_turned ? 2 : 1)) == b.dim(b.rank() - (is_b_turned ? 1 : 2)))) {
    return false;
  }
  if (const Value* bias = product.optional_input(2)) {
    const Type c = bias->type();
    const Dim columns = b.dim(is_b_turned ? 0 : 1);
    return c.has_rank() &&
           (c.num_elements() == 1 ? c.rank() <= 2 : c.rank() == 1 && c.dim(0) == columns);
  }
  return BatchesFit(a.dims().first(a.rank() - 2), b.dims().first(b.rank() - 2));
}

bool HasConstantSettings(const Node& node) {
  for (size_t i = 1; i < node.num_inputs(); ++i) {
    const Value* setting = node.input_slot(i);
    if (setting != nullptr && setting->constant_tensor() == nullptr) return false;
  }
  return true;
}

bool IsSizedAndFilled(const Value* value) {
  const Dim count = value->type().num_elements();
  return count.is_number() && count.number() > 0;
}

bool PiecesFit(const Node& split) {
  const Type whole = split.input(0).type();
  if (!whole.has_rank() || !HasConstantSettings(split)) return false;
  const std::optional<int64_t> axis = NormalizeAxis(split.IntOr("axis", 0), whole.rank());
  Dim sum = 0;
  for (const Value& piece : split.outputs()) {
    if (!axis || !piece.type().has_rank() || piece.type().rank() != whole.rank()) return false;
    const Dim size = piece.type().dim(*axis);
    if (!size.is_number() || size.number() < 1) return false;
    sum = sum + size;
  }
  return axis && sum == whole.dim(*axis);
}

}  // namespace

bool CannotFail(const Node& node) {
  if (!node.op().is_known || node.num_inputs() == 0 ||
      (node.num_outputs() != 1 && !node.Is(kSplit)) || node.num_blocks() != 0 ||
      !CheckHooks(node).empty()) {
    return false;
  }
  const auto is_among = [&](std::span<const OpName> ops) {
    return std::ranges::count(ops, node.name()) != 0;
  };
  const Value* first = node.input_slot(0);
  if (first == nullptr) return false;
  const ElementType element = first->type().element_type();
  if (is_among(kTotalOnOneTensor)) return true;
  if (node.Is(kCast)) return element != ElementType::kString && element != ElementType::kUnknown;
  if (is_among(kTotalIfBroadcast) || ((node.Is(kDiv) || node.Is(kPow)) && IsFloat(element))) {
    return OperandsBroadcast(node);
  }
  if (node.Is(kMatMul) || node.Is(kGemm)) return MatricesFit(node);
  if (node.Is(kSplit)) return PiecesFit(node);
  if (node.Is(kConcat)) return std::ranges::all_of(node.inputs(), IsSizedAndFilled);
  if (!HasConstantSettings(node)) return false;
  if (is_among(kTotalIfRanked)) return first->type().has_rank() && node.output().type().has_rank();
  return is_among(kTotalIfSized) && IsSizedAndFilled(first) && IsSizedAndFilled(&node.output());
}

}  // namespace tenon::onnx
