#pragma once

// A runtime gives some result even where the standard gives none. A lowering need not copy that.

#include "lib/debug/explore/disagreement.h"

namespace tenon::debug::explore {

// A node that has no one right result on these inputs: it is invalid or undefined there, or
// runtimes differ on it.
std::optional<Disagreement> FindOpenResult(const Module& module, Executor& executor,
                                           const Values& inputs);

// One of those whose result in the runtime depends on the nodes around it.
std::optional<Disagreement> FindUnstableResult(const Module& module, Executor& executor,
                                               const Values& inputs);

}  // namespace tenon::debug::explore
