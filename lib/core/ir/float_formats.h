#pragma once

#include <cstdint>

#include "tenon/ir/element_type.h"

namespace tenon {

// Conversions for the floats of 16 bits or fewer, whose bits sit at the low end of the integer.

double DecodeFloat(ElementType type, uint32_t bits);

// Rounds to nearest, ties to even. With `saturate`, what is too large, infinity included, becomes
// the largest finite number; otherwise infinity, or NaN in a format that has none.
uint32_t EncodeFloat(ElementType type, double value, bool saturate = false);

}  // namespace tenon
