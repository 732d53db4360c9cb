#pragma once

// Puts what a rule returned in the place of what it matched. `rewrite` is the point just before the
// rule ran. An answer is why that cannot be done, or else empty; the caller then rolls back.

#include <absl/container/inlined_vector.h>

#include <string_view>
#include <vector>

#include "lib/core/rewrite/matcher.h"
#include "tenon/ir/journal.h"
#include "tenon/verify/checker.h"

namespace tenon {

using OutputValues = absl::InlinedVector<Value*, 2>;

// An entry for each output of the first root. A single value is for the output that was matched.
OutputValues ValuesByOutput(const Rule& rule, const WholeMatch& match,
                            const Replacement& replacement);
// Checks that they can stand for the root, and moves nodes until it sees them.
std::string_view PrepareRoot(const Rule& rule, Node& root, const OutputValues& values,
                             const Savepoint& rewrite);

// For a replacement of either kind. If `faults` is not null, it gets the contradictions of types.
std::string_view Substitute(const Rule& rule, const WholeMatch& match,
                            const Replacement& replacement, const Savepoint& rewrite,
                            std::vector<Violation>* faults);

}  // namespace tenon
