#pragma once

#include "lib/core/support/parallel.h"
#include "tenon/onnx/scale.h"

namespace tenon::onnx::kernels {

// ScaledWeight, with a choice of instructions.
std::optional<Tensor> ScaledWeightOn(const Tensor& weight, Channels channels,
                                     std::span<const double> scale, Processor processor);

}  // namespace tenon::onnx::kernels
