#pragma once

// Reading all of a large tensor, in blocks, so that a mapped one does not stay in memory.

#include <cstddef>
#include <span>

#include "tenon/ir/weights.h"

namespace tenon {

// Says that `part` of the tensor's bytes will not be read again soon.
void ReleaseBytes(const Tensor& tensor, std::span<const std::byte> part);
void ReleaseBytes(const Tensor& tensor);

}  // namespace tenon
