#pragma once

// Orders of axes. Entry i of a permutation is the old axis that becomes axis i.

#include <cstdint>
#include <vector>

#include "tenon/ir/tensor.h"

namespace tenon {

template <class T>
std::vector<T> Permuted(const std::vector<T>& items, const Shape& permutation) {
  std::vector<T> result;
  result.reserve(permutation.size());
  for (const int64_t axis : permutation) result.push_back(items.at(axis));
  return result;
}

inline Shape Inverse(const Shape& permutation) {
  Shape inverse(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) inverse[permutation[i]] = i;
  return inverse;
}

// The one permutation that does `first`, then `second`.
inline Shape Compose(const Shape& first, const Shape& second) { return Permuted(first, second); }

inline bool IsIdentity(const Shape& permutation) {
  for (int64_t i = 0; i < std::ssize(permutation); ++i) {
    if (permutation[i] != i) return false;
  }
  return true;
}

}  // namespace tenon
