#pragma once

// The inner loops of a strided copy.

#include <cstddef>
#include <cstdint>

#include "lib/core/support/simd.h"

namespace tenon::onnx::kernels {

// Two axes of a strided copy. The target's columns are adjacent. All is counted in cells.
struct Plane {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t target_row = 0;
  int64_t source_row = 0;
  int64_t source_column = 0;
};

// A cell has `width` bytes: 1, 2, 4, 8 or 16. Neither side need be aligned.
void CopyPlane(std::byte* target, const std::byte* source, const Plane& plane, int64_t width,
               InstructionSet instructions);

}  // namespace tenon::onnx::kernels
