#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tenon/debug/check.h"
#include "tools/command.h"

namespace tenon::cli {

// Shows each step on a terminal. A log gets a line now and then, and none from a short run.
std::function<void(std::string_view)> ProgressReporter(const Session& session);

// How models are run and compared.
struct CheckFlags {
  std::vector<std::string> inputs;
  std::optional<int64_t> seed;
  debug::Tolerance tolerance;
  std::string runtime;
  std::optional<double> timeout;

  void Declare(Flags& flags);
  bool any_given() const;
  absl::StatusOr<std::unique_ptr<debug::Executor>> LoadExecutor() const;
  // The same, but its absence stops the command.
  std::unique_ptr<debug::Executor> RequireExecutor(const Session& session) const;
  // Reads the files of inputs for `graph`.
  debug::CheckOptions MakeOptions(const Session& session, const Graph& graph) const;
};

}  // namespace tenon::cli
