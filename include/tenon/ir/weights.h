#pragma once

// For passes that look at every weight of a model. None of these makes a tensor stay in memory, as
// reading its `bytes()` may: those can be in a mapped file, or not computed yet.

#include <cstdint>

#include "tenon/ir/tensor.h"

namespace tenon {

/// The size of `tensor.bytes()`.
int64_t NumBytes(const Tensor& tensor);

/// `a == b`, on up to `threads` threads.
bool SameTensor(const Tensor& a, const Tensor& b, int threads = 1);

/// A hash of all of `tensor.bytes()`, where Tensor::Hash reads only the ends. It may differ between
/// releases.
uint64_t HashAllBytes(const Tensor& tensor, int threads = 1);

}  // namespace tenon
