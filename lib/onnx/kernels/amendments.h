#pragma once

// A table that is filled or extended a row at a time would be copied whole for each row. So a large
// tensor with a small amendment is deferred, and a further one only lengthens its list.
//
// Both functions take checked operands, and give nothing where the result is better computed now.

#include <optional>

#include "lib/onnx/kernels/cells.h"

namespace tenon::onnx::kernels {

// Input 0, with consecutive runs of `updates` written at `starts`.
std::optional<Tensor> DeferOverwrite(Call& call, const Tensor& updates, const Shape& starts,
                                     int64_t run);

// All inputs joined along `axis`, which gives `shape`.
std::optional<Tensor> DeferConcat(Call& call, size_t axis, const Shape& shape);

}  // namespace tenon::onnx::kernels
