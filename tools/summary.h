#pragma once

// The tables that `tenon opt` ends with.

#include <cstdint>
#include <optional>
#include <string>

#include "tenon/pass/census.h"
#include "tenon/pass/pass_manager.h"

namespace tenon::cli {

struct ModelSize {
  Census census;
  // Nothing for a stream.
  std::optional<int64_t> file_bytes;
};

// Operators and size before and after. Without `all_operators`, only those that changed most.
std::string FormatSummary(const ModelSize& before, const ModelSize& after, bool all_operators);

// Time and edits for each pass, then rules and counters.
std::string FormatStatistics(const RunResult& run, double read_seconds, double write_seconds);

}  // namespace tenon::cli
