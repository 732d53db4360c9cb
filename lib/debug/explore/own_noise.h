#pragma once

// Tells a lowering's fault from rounding that the original magnifies too.

#include <optional>

#include "lib/debug/explore/disagreement.h"

namespace tenon::debug::explore {

// Whether each element of `actual` lies no farther from `expected` than the original's own results
// move when the last bits of its inputs do. Round inputs stay as they are, since a fault at a tie
// or a bound would otherwise pass for noise.
std::optional<Disagreement> FindOwnNoise(const Rewritten& graphs, Executor& executor,
                                         const Values& inputs, const Values& expected,
                                         const Values& actual);

}  // namespace tenon::debug::explore
