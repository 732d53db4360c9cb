#pragma once

#include <functional>
#include <optional>
#include <string>

#include "tools/session.h"

namespace tenon::cli {

// How a run of passes failed.
struct Failure {
  // Without its notes.
  Diagnostic error;
  RunOutcome outcome = RunOutcome::kPassFailed;
  // Equal for two failures that are the same one.
  std::string signature;
};

// Nothing if the run has no error.
std::optional<Failure> FirstFailure(const RunResult& run);

// The same for a run that is made in a forked process, so that a crash or a hang is a failure like
// any other.
std::optional<Failure> Probe(Session& session, std::optional<double> pass_timeout,
                             const std::function<RunResult()>& run);

}  // namespace tenon::cli
