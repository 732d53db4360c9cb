#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "lib/support/parallel.h"
#include "tenon/ir/tensor.h"

namespace tenon::onnx::rules {

// Where a weight's channels lie: along `axis`, in `groups` that divide its first axis.
struct Channels {
  size_t axis = 0;
  int64_t groups = 1;
};

bool HasChannels(const Tensor& weight, Channels channels, size_t count);

// Each element times its channel's entry of `scale`, or the only one, computed in double and
// rounded once. Nothing if the shapes do not fit, or a result leaves the range of its type.
std::optional<Tensor> ScaledWeight(const Tensor& weight, Channels channels,
                                   std::span<const double> scale, Processor processor);

}  // namespace tenon::onnx::rules
