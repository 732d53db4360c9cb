#pragma once

// Copies in which the element at a position of the result is `position . strides` of the source.

#include <cstddef>
#include <cstdint>

#include "lib/core/support/parallel.h"
#include "tenon/ir/tensor.h"

namespace tenon::onnx::kernels {

// Fills `target` with cells of `width` bytes. The shape has at least one.
void CopyStridedCells(std::byte* target, const std::byte* source, Shape shape, Shape strides,
                      int64_t width, Processor processor);

// Such a copy of a tensor whose elements are whole bytes, as a Recipe computes it.
struct StridedCopy {
  Shape shape;
  Shape strides;
  Processor processor;

  Tensor operator()(const Tensor& source) const;
  Tensor Deferred(const Tensor& source) const;
};

}  // namespace tenon::onnx::kernels
