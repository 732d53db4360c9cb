#pragma once

#include <limits>

#include "tenon/ir/element_type.h"

namespace tenon {

/// The largest finite number of a float type of 16 bits or more.
inline double LargestFloat(ElementType type) {
  if (type == ElementType::kFloat16) return 0x1.ffcp15;
  if (type == ElementType::kBFloat16) return 0x1.fep127;
  return type == ElementType::kFloat64 ? std::numeric_limits<double>::max()
                                       : std::numeric_limits<float>::max();
}

}  // namespace tenon
