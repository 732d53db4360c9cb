#include "lib/onnx/schemas/noisy_layers.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <span>

#include "tenon/onnx/op_names.h"

namespace tenon::onnx {
namespace {

// Whole numbers, powers of two, and the short binary fractions of a filter such as [1, 4, 6] / 16.
bool MultipliesExactly(double weight) {
  constexpr uint64_t kFraction = (uint64_t{1} << 52) - 1;
  const double steps = weight * 256;
  return (std::bit_cast<uint64_t>(weight) & kFraction) == 0 || !(std::abs(steps) < 0x1p52) ||
         steps == static_cast<double>(static_cast<int64_t>(steps));
}

// Each output sums along the weight's axes from `first` up to `end`, within one of `groups`. A
// trained layer shows what it is in the first two weights of each.
bool RoundsEverySum(const Value& weights, int64_t first, int64_t end, int64_t groups = 1) {
  const Node* cast = weights.ProducedBy(kCast);
  const bool keeps_fractions = cast != nullptr && IsFloat(weights.type().element_type());
  const Tensor* tensor = (keeps_fractions ? cast->input() : weights).constant_tensor();
  if (tensor == nullptr || !IsFloat(tensor->element_type()) || tensor->size() == 0) return false;
  const std::span<const int64_t> shape = tensor->shape();
  if (first < 0 || first >= end || end > std::ssize(shape)) return false;
  const int64_t in_all_groups = *CountElements(shape.subspan(first, end - first));
  if (groups < 1 || in_all_groups % groups != 0) return false;
  const int64_t terms = in_all_groups / groups;
  const int64_t stride = *CountElements(shape.subspan(end));
  const std::byte* floats =
      tensor->element_type() == ElementType::kFloat32 ? tensor->bytes().data() : nullptr;
  // DoubleAt would be most of the time. Mapped weights are not aligned.
  const auto weight_at = [&](int64_t index) -> double {
    if (floats == nullptr) return tensor->DoubleAt(index);
    float weight = 0;
    std::memcpy(&weight, floats + index * sizeof(weight), sizeof(weight));
    return weight;
  };
  const int64_t sums = tensor->size() / terms;
  for (int64_t sum = 0; sum < sums; ++sum) {
    const int64_t start = sum / stride * stride * terms + sum % stride;
    int count = 0;
    bool rounds = false;
    for (int64_t i = 0; i < terms && !(rounds && count > 1); ++i) {
      const double weight = weight_at(start + i * stride);
      count += weight != 0 ? 1 : 0;
      rounds = rounds || !MultipliesExactly(weight);
    }
    if (count < 2 || !rounds) return false;
  }
  return true;
}

bool RoundsAlong(const Value& weights, int64_t axis) {
  return RoundsEverySum(weights, axis, axis + 1);
}

int64_t RankOfWeights(const Value& weights) {
  return weights.type().has_rank() ? weights.type().rank() : 0;
}

}  // namespace

bool IsNoisyLayer(const Node& node) {
  if (node.Is(kConv)) return RoundsEverySum(node.input(1), 1, RankOfWeights(node.input(1)));
  if (node.Is(kConvTranspose)) return RoundsEverySum(node.input(1), 0, 1, node.IntOr("group", 1));
  if (node.Is(kGemm)) {
    return node.FloatOr("alpha", 1) != 0 &&
           (RoundsAlong(node.input(1), node.IntOr("transB", 0) != 0 ? 1 : 0) ||
            RoundsAlong(node.input(0), node.IntOr("transA", 0) != 0 ? 0 : 1));
  }
  return node.Is(kMatMul) &&
         (RoundsAlong(node.input(1), std::max<int64_t>(RankOfWeights(node.input(1)) - 2, 0)) ||
          RoundsAlong(node.input(0), RankOfWeights(node.input(0)) - 1));
}

}  // namespace tenon::onnx
