#include "passes/onnx/sensitivity.h"

#include <algorithm>
#include <cmath>

namespace tenon::onnx::rules {
namespace {

constexpr OpName kCarriers[] = {kCastLike, kConcat,         kDropout,   kExpand,    kFlatten,
                                kGather,   kGatherElements, kGatherND,  kIdentity,  kMaxPool,
                                kPad,      kReduceMax,      kReduceMin, kReshape,   kSlice,
                                kSplit,    kSqueeze,        kTile,      kTranspose, kUnsqueeze};

// Whether one of the nearest uses of `value`, or of floats made from it, is `wanted`.
bool Reaches(const Value& value, bool (*wanted)(const Use&)) {
  constexpr int kMostUses = 64;
  int budget = kMostUses;
  std::vector<const Value*> reached = {&value};
  for (size_t next = 0; next < reached.size(); ++next) {
    for (const Use& use : reached[next]->uses()) {
      if (--budget < 0) return false;
      const Node* carrier = &use.user();
      if (carrier->is_boundary()) {
        carrier = carrier->block().owner();
        if (carrier == nullptr) continue;
      } else if (wanted(use)) {
        return true;
      } else if (!IsAnyOf(*carrier, ElementwiseOps()) && !IsAnyOf(*carrier, kCarriers)) {
        continue;
      }
      for (const Value& output : carrier->outputs()) {
        const bool may_be_float =
            IsFloat(ElementOf(output)) || ElementOf(output) == ElementType::kUnknown;
        if (may_be_float && std::ssize(reached) < kMostUses &&
            std::ranges::find(reached, &output) == reached.end()) {
          reached.push_back(&output);
        }
      }
    }
  }
  return false;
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

bool ArePowersOfTwo(std::span<const double> factors) {
  return std::ranges::all_of(factors, [](double factor) {
    int exponent = 0;
    return std::abs(std::frexp(factor, &exponent)) == 0.5;
  });
}

}  // namespace tenon::onnx::rules
