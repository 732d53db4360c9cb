#pragma once

#include "lib/debug/legs.h"
#include "lib/debug/referee.h"
#include "lib/debug/run_digest.h"

namespace tenon::debug {

struct Blamed {
  Diagnostic diagnostic;
  Culprit culprit;
  // No graph was found to be right, and that the original is was taken for granted.
  bool is_first_pass = false;
};

// The run whose result is wrong.
struct WrongRun {
  const Pipeline& pipeline;
  const RunOptions& options;
  const RunDigest& digest;
  RunRange suspects;
  // Whether passes that lose accuracy came before or after those.
  bool has_other_legs;
};

// Finds the step of the pipeline that turns `original` into a model on which the referee's last
// difference shows. `mismatch` is that difference, which one of the suspects made. If a replay
// does not make it, the culprit is empty, and the pass that did something else is named, if any.
Blamed Bisect(const Module& original, const WrongRun& run, const Referee& referee,
              const CheckResult& mismatch, Executor& executor, const CheckOptions& options);

}  // namespace tenon::debug
