#pragma once

#include <absl/status/statusor.h>

#include <span>

#include "lib/debug/size_relations.h"
#include "tenon/debug/executor.h"

namespace tenon::debug {

// What the elements of made-up inputs are like.
struct ValueRecipe {
  // For a scalar and for a sequence's length. A condition holds if it is even.
  int64_t count = 2;
  // The range of integers that are no indices, masks or positions. They avoid 0, as divisors must.
  int64_t lowest = 1;
  int64_t highest = 3;
  // Whether floats come from [-1, 1), and not from [0, 1).
  bool is_signed = false;
};

// `inputs`, with a value for each input of the graph that needs one. `sizes` has one for each of
// the dynamic axes.
absl::StatusOr<Values> MakeUpInputs(const Graph& graph, const SizeRelations& layout,
                                    std::span<const int64_t> sizes, const ValueRecipe& recipe,
                                    uint64_t seed, Values inputs);

}  // namespace tenon::debug
