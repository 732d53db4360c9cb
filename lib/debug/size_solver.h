#pragma once

#include <functional>
#include <span>
#include <vector>

#include "lib/debug/size_relations.h"

namespace tenon::debug {

// A size that is asked for, whatever the relations say.
struct Wish {
  Dim size;
  int64_t value = 0;
};

struct Solution {
  // One for each of the axes.
  std::vector<int64_t> sizes;
  // The first relation that an operator needs and these sizes break.
  const Relation* broken = nullptr;
};

// Sizes that meet the wishes, and then as many relations as they can, in the order of `ties`. An
// axis that stays free gets about `preferred(its position in the axes)`.
Solution SolveSizes(const SizeRelations& problem, std::span<const Wish> wishes,
                    std::span<const Tie> ties, const std::function<int64_t(size_t)>& preferred);

}  // namespace tenon::debug
