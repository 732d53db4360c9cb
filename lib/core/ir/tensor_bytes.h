#pragma once

// Reading all of a large tensor, in blocks, so that a mapped one does not stay in memory.

#include <cstddef>
#include <cstdint>
#include <span>

#include "lib/core/support/parallel.h"
#include "tenon/ir/weights.h"

namespace tenon {

// Says that `part` of the tensor's bytes will not be read again soon.
void ReleaseBytes(const Tensor& tensor, std::span<const std::byte> part);
void ReleaseBytes(const Tensor& tensor);

// HashAllBytes, with a choice of instructions.
uint64_t HashAllBytesOn(const Tensor& tensor, Processor processor);

}  // namespace tenon
