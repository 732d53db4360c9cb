#include "lib/onnx/schemas/traits.h"

#include <algorithm>

#include "tenon/onnx/op_names.h"

namespace tenon::onnx {

std::span<const TraitRow> TraitTable() {
  constexpr uint32_t kFirst = 1;
  constexpr uint32_t kAll = ~uint32_t{0};
  // clang-format off
  static const TraitRow kRows[] = {
      {Trait::kElementwise, kAll,
       {kAbs, kAcos, kAcosh, kAdd, kAnd, kAsin, kAsinh, kAtan, kAtanh, kBitShift, kBitwiseAnd,
        kBitwiseNot, kBitwiseOr, kBitwiseXor, kCast, kCeil, kCelu, kCos, kCosh, kDiv, kElu, kEqual,
        kErf, kExp, kFloor, kGelu, kGreater, kGreaterOrEqual, kHardSigmoid, kHardSwish, kIsInf,
        kIsNaN, kLeakyRelu, kLess, kLessOrEqual, kLog, kMish, kMod, kMul, kNeg, kNot, kOr, kPow,
        kReciprocal, kRelu, kRound, kSelu, kShrink, kSigmoid, kSign, kSin, kSinh, kSoftplus,
        kSoftsign, kSqrt, kSub, kSwish, kTan, kTanh, kThresholdedRelu, kWhere, kXor}},
      {Trait::kElementwise, kFirst, {kCastLike, kClip}},
      {Trait::kKeepsPositions, kAll, {kMax, kMean, kMin, kPRelu, kSum}},
      {Trait::kElementwise, kAll, {kMax, kMean, kMin, kSum}, 8},

      {Trait::kElementwise | Trait::kMovesData, kFirst, {kIdentity}},
      {Trait::kReshapes, kFirst, {kFlatten, kReshape, kSqueeze, kUnsqueeze}},
      {Trait::kMovesData, kFirst,
       {kCompress, kDepthToSpace, kExpand, kGather, kGatherElements, kGatherND, kSlice,
        kSpaceToDepth, kSplit, kTile, kTranspose}},
      {Trait::kMovesData, kAll, {kConcat}},

      {Trait::kReducesNamedAxes, kFirst,
       {kReduceL1, kReduceL2, kReduceLogSum, kReduceLogSumExp, kReduceMax, kReduceMean, kReduceMin,
        kReduceProd, kReduceSum, kReduceSumSquare}},
      {Trait::kReduction, kFirst,
       {kArgMax, kArgMin, kGlobalAveragePool, kGlobalLpPool, kGlobalMaxPool}},
  };
  // clang-format on
  return kRows;
}

void AddTraits(const OpName& name, int64_t opset, OpDef& def) {
  for (const TraitRow& row : TraitTable()) {
    if (opset < row.since || std::ranges::count(row.names, name) == 0) continue;
    def.traits = row.traits;
    def.data_inputs = row.data_inputs;
  }
}

}  // namespace tenon::onnx
