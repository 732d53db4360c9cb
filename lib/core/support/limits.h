#pragma once

#include <cstddef>

namespace tenon {

// Algorithms recurse into blocks, types and attributes, so readers refuse deeper nesting than this.
inline constexpr size_t kMaxNestingDepth = 64;
// Readers refuse a tensor or tensor type with more dimensions, and inference gives no rank instead.
inline constexpr size_t kMaxRank = 256;
// A symbolic size whose text would be longer becomes unknown.
inline constexpr size_t kMaxDimText = 400;

}  // namespace tenon
