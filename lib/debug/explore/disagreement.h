#pragma once

// Tells a rewrite's fault from a fault of the executor.

#include <optional>
#include <string>

#include "lib/debug/explore/difference.h"

namespace tenon::debug::explore {

struct Disagreement {
  // Names the operator.
  std::string what;
  // Its operands, and how the results differ.
  std::string example;
};

// A node that explains why the executor gives the graphs different results. All of this must hold:
// - Tenon's kernels run both graphs, and find them alike.
// - On the same operands, the executor and the kernel give the node different results.
// - The node cannot have been folded, or a wrong kernel would vouch for its own result.
// - The original has its operator, or the rewrite is what made the executor err.
std::optional<Disagreement> FindDisagreement(const Rewritten& graphs, Executor& executor,
                                             const Values& inputs);

// Makes an output of each value of the main graph that is used, and gives those and the inputs.
absl::StatusOr<Values> Probe(Module& module, Executor& executor, const Values& inputs);
std::string ProbeName(const Value& value);

}  // namespace tenon::debug::explore
