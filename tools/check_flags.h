#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tenon/driver/optimize.h"
#include "tools/command.h"

namespace tenon::cli {

// Shows each step on a terminal. A log gets a line now and then, and none from a short run.
std::function<void(std::string_view)> ProgressReporter(const Session& session);

// How models are run and compared.
struct CheckFlags {
  bool check = false;
  std::vector<std::string> inputs;
  std::optional<int64_t> seed;
  debug::Tolerance tolerance;
  std::string runtime;
  std::optional<double> timeout;

  // All but --check.
  void Declare(Flags& flags);
  void DeclareWithCheck(Flags& flags);
  bool any_given() const;
  CheckSettings MakeSettings(const Session& session) const;
};

// MakeCheckOptions, whose failure stops the command.
debug::CheckOptions RequireCheckOptions(const Session& session, const Graph& graph,
                                        const CheckSettings& settings);

}  // namespace tenon::cli
