#include "passes/onnx/sensitivity.h"

#include <algorithm>
#include <cmath>

namespace tenon::onnx::rules {
namespace {

// The order and the start of a sum are the runtime's choice, and with them the sign of a zero.
constexpr OpName kSums[] = {kMatMul,
                            kGemm,
                            kConv,
                            kConvTranspose,
                            kEinsum,
                            kReduceSum,
                            kReduceMean,
                            kAveragePool,
                            kGlobalAveragePool,
                            kLayerNormalization,
                            kBatchNormalization,
                            kInstanceNormalization,
                            kGroupNormalization};
// These give the same for both zeros.
constexpr OpName kBlindToZeroSign[] = {
    kAbs,      kCos,   kCosh, kEqual,       kExp,    kGreater,    kGreaterOrEqual, kHardSigmoid,
    kIsInf,    kIsNaN, kLess, kLessOrEqual, kLog,    kLogSoftmax, kSigmoid,        kSoftmax,
    kSoftplus, kShape, kSize, kArgMax,      kArgMin, kNonZero,    kQuantizeLinear};
constexpr OpName kMovers[] = {kConcat,  kExpand,    kFlatten,   kGather,   kIdentity, kMaxPool,
                              kPad,     kReduceMax, kReduceMin, kReshape,  kSlice,    kSplit,
                              kSqueeze, kTile,      kTranspose, kUnsqueeze};

// These also hand on a rounding error.
constexpr OpName kOtherCarriers[] = {kCastLike, kDropout, kGatherElements, kGatherND};

constexpr int kMostUses = 64;

// Calls `visit(use, follow)` on the uses of `value`, and then on those of each value that it hands
// to `follow`, until it returns false. Returns whether all were visited, within kMostUses.
template <class Visit>
bool VisitNearestUses(const Value& value, const Visit& visit) {
  std::vector<const Value*> reached = {&value};
  bool is_whole = true;
  const auto follow = [&](const Value& next) {
    if (std::ranges::find(reached, &next) != reached.end()) return;
    is_whole = std::ssize(reached) < kMostUses;
    if (is_whole) reached.push_back(&next);
  };
  int budget = kMostUses;
  for (size_t next = 0; next < reached.size(); ++next) {
    for (const Use& use : reached[next]->uses()) {
      if (--budget < 0 || !visit(use, follow)) return false;
    }
  }
  return is_whole;
}

// Whether one of the nearest uses of `value`, or of floats made from it, is `wanted`.
bool Reaches(const Value& value, bool (*wanted)(const Use&)) {
  bool found = false;
  VisitNearestUses(value, [&](const Use& use, const auto& follow) {
    const Node* carrier = &use.user();
    if (carrier->is_boundary()) {
      carrier = carrier->block().owner();
      if (carrier == nullptr) return true;
    } else if (wanted(use)) {
      found = true;
      return false;
    } else if (!IsAnyOf(*carrier, ElementwiseOps()) && !IsAnyOf(*carrier, kMovers) &&
               !IsAnyOf(*carrier, kOtherCarriers)) {
      return true;
    }
    for (const Value& output : carrier->outputs()) {
      if (IsFloat(ElementOf(output)) || ElementOf(output) == ElementType::kUnknown) follow(output);
    }
    return true;
  });
  return found;
}

bool SeesZeroSign(const Use& use) {
  const Node& node = use.user();
  if (node.Is(kDiv)) return use.index() == 1;
  if (node.Is(kPow)) return use.index() == 0 && ScalarOf(node.input(1)).value_or(-1) < 0;
  if (node.Is(kCast)) {
    const ElementType to = ElementOf(node.output());
    return to == ElementType::kString || to == ElementType::kUnknown;
  }
  return node.Is(kReciprocal) || !(IsAnyOf(node, ElementwiseOps()) || IsAnyOf(node, kMovers));
}

}  // namespace

bool ReachesStep(const Value& value) {
  return Reaches(value, [](const Use& use) {
    const Node& node = use.user();
    if (IsAnyOf(node, {kCast, kCastLike})) return IsInteger(ElementOf(node.output()));
    // These round the sizes that their scales give.
    if (IsAnyOf(node, {kResize, kUpsample})) return use.index() > 0;
    return IsAnyOf(node, {kFloor, kCeil, kRound, kMod, kEqual, kRange});
  });
}

bool ReachesMagnifier(const Value& value) {
  return Reaches(value, [](const Use& use) {
    if (use.user().Is(kDiv)) return use.index() == 1;
    return IsAnyOf(use.user(), {kLog, kReciprocal, kPow, kSqrt});
  });
}

bool IsSum(const Value& value) {
  return value.producer() != nullptr && IsAnyOf(*value.producer(), kSums);
}

bool IsZeroSignUnseen(const Value& value) {
  return VisitNearestUses(value, [](const Use& use, const auto& follow) {
    const Node& user = use.user();
    // The two zeros are equal as a model's results.
    if (user.is_boundary()) return user.block().owner() == nullptr && user.graph().is_main();
    if (IsAnyOf(user, kSums) || IsAnyOf(user, kBlindToZeroSign)) return true;
    if (SeesZeroSign(use)) return false;
    for (const Value& output : user.outputs()) follow(output);
    return true;
  });
}

bool ArePowersOfTwo(std::span<const double> factors) {
  return std::ranges::all_of(factors, [](double factor) {
    int exponent = 0;
    return std::abs(std::frexp(factor, &exponent)) == 0.5;
  });
}

}  // namespace tenon::onnx::rules
