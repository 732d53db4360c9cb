#pragma once

#include "lib/debug/legs.h"
#include "lib/debug/referee.h"

namespace tenon::debug {

struct Blamed {
  Diagnostic diagnostic;
  Culprit culprit;
  // No graph was found to be right, and that the original is was taken for granted.
  bool is_first_pass = false;
};

// Finds the step of the pipeline that turns `original` into a model on which the referee's last
// difference shows. `mismatch` is that difference, which one of `suspects` made. Nothing if
// replaying changes no graph.
std::optional<Blamed> Bisect(const Module& original, const Pipeline& pipeline, RunRange suspects,
                             const RunOptions& run_options, const Referee& referee,
                             const CheckResult& mismatch, Executor& executor,
                             const CheckOptions& options);

}  // namespace tenon::debug
