#pragma once

// Reading all of a large tensor, in blocks, so that a mapped one does not stay in memory.

#include <cstddef>
#include <cstdint>
#include <span>

#include "lib/support/parallel.h"
#include "tenon/ir/tensor.h"

namespace tenon {

// The size of `bytes()`, without computing a deferred tensor.
inline int64_t NumBytes(const Tensor& tensor) {
  return static_cast<int64_t>(
      (static_cast<uint64_t>(tensor.size()) * BitWidth(tensor.element_type()) + 7) / 8);
}

// Says that `part` of the tensor's bytes will not be read again soon.
void ReleaseBytes(const Tensor& tensor, std::span<const std::byte> part);
void ReleaseBytes(const Tensor& tensor);

// `a == b`, on up to `threads` threads.
bool SameTensor(const Tensor& a, const Tensor& b, int threads);
// Unlike Tensor::Hash, it reads every byte.
uint64_t HashAllBytes(const Tensor& tensor, Processor processor);

}  // namespace tenon
