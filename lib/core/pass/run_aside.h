#pragma once

// A run of passes in several parts.

#include <cstdint>

#include "tenon/pass/pass_manager.h"

namespace tenon::detail {

// A part before or after the main run. It does not verify its input, stops at any failure, and
// leaves declaring sizes to the main run. Without `verifies`, what the passes make is not verified
// either: the input is invalid or a repair is to follow, so only the main run can judge.
RunResult RunAside(Module& module, const Pipeline& pipeline, const RunOptions& options,
                   bool verifies);

// Lend one to a run, and it does not verify this very state of its input again.
struct VerifiedInput {
  const Module* module = nullptr;
  uint64_t revision = 0;
};

}  // namespace tenon::detail
