#pragma once

// The public limits, and those that only the library needs.

#include <cstddef>

#include "tenon/support/limits.h"

namespace tenon {

// A symbolic size whose text would be longer becomes unknown.
inline constexpr size_t kMaxDimText = 400;

}  // namespace tenon
