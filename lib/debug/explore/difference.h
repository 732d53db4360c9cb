#pragma once

// Tells a rewrite's fault from an executor's own ways of rounding.

#include <optional>
#include <string>

#include "tenon/debug/compare.h"
#include "tenon/debug/executor.h"

namespace tenon::debug::explore {

struct Rewritten {
  const Module& before;
  const Module& after;
  // Empty if every bit must be kept.
  std::optional<Tolerance> tolerance;
};

// How the outputs that `executor` gave for `inputs` differ; empty if they prove no fault.
std::string ProveDifference(const Rewritten& graphs, Executor& executor, const Values& inputs,
                            const Values& expected, const Values& actual);

}  // namespace tenon::debug::explore
