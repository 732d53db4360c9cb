#pragma once

// What the readers accept. A pass must not build a module that is past these.

#include <cstddef>

namespace tenon {

/// Algorithms recurse into blocks, types and attributes, so readers refuse deeper nesting.
inline constexpr size_t kMaxNestingDepth = 64;
/// Readers refuse a tensor or tensor type with more dimensions, and inference gives no rank
/// instead.
inline constexpr size_t kMaxRank = 256;

}  // namespace tenon
