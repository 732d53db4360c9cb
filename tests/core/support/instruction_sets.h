#pragma once

#include <vector>

#include "lib/core/support/simd.h"

namespace tenon {

// All that this machine can run.
inline std::vector<InstructionSet> InstructionSets() {
  using enum InstructionSet;
  std::vector<InstructionSet> sets;
  for (const InstructionSet set : {kBaseline, kAvx2, kAvx512}) {
    if (set <= BestInstructionSet()) sets.push_back(set);
  }
  return sets;
}

}  // namespace tenon
