#pragma once

// For rules that take a scale into the weights of a layer.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "tenon/ir/tensor.h"

namespace tenon::onnx {

/// Where a weight's channels lie: along `axis`, in `groups` that divide its first axis, as in a
/// grouped convolution.
struct Channels {
  size_t axis = 0;
  int64_t groups = 1;

  /// How many a weight of `shape` has. Nothing if the axis or the groups do not fit it.
  std::optional<int64_t> CountIn(const Shape& shape) const;
};

/// Two numbers of a float type that are both below this have a finite product. With a larger
/// constant, ordinary inputs overflow, and moving a scale changes which do.
constexpr double HugeFactor(ElementType type) {
  return type == ElementType::kFloat16 ? 0x1p8 : type == ElementType::kFloat64 ? 0x1p512 : 0x1p64;
}

/// Each element of a float16, float32 or float64 weight times its channel's entry of `scale`, or
/// the only entry, computed in double and rounded once. Nothing if the weight is empty, the shapes
/// do not fit, an element is or becomes huge or NaN, or results sink to where the type has few
/// digits.
std::optional<Tensor> ScaledWeight(const Tensor& weight, Channels channels,
                                   std::span<const double> scale, int threads = 1);

}  // namespace tenon::onnx
