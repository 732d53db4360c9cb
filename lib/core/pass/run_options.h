#pragma once

// What is checked of a run's options before it starts.

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/pass/pass_manager.h"

namespace tenon {

inline bool Names(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

inline RunResult BadPipeline(std::string message) {
  return {.outcome = RunOutcome::kBadPipeline, .diagnostics = {{.title = std::move(message)}}};
}

// The rule that "PASS/RULE" names. A pass may make its rules as it runs, so only PASS is checked.
std::optional<std::string> UnregisteredRule(std::string_view name, const Registry& registry);

// Nothing if they are right.
std::optional<RunResult> RefuseOptions(const Registry& registry, const RunOptions& options);

}  // namespace tenon
