#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "tenon/debug/report.h"
#include "tenon/pass/census.h"

namespace tenon::debug {

// What one rule did in one run of a pass.
struct RuleChanges {
  // Empty for the pass's own edits.
  std::string rule;
  int64_t removed = 0;
  int64_t added = 0;
  // Each starts with '-' or '+'. There may be fewer than were counted.
  std::vector<std::string> lines;
};

struct PassRecord {
  std::string name;
  bool failed = false;
  double seconds = 0;
  int64_t operators_before = 0;
  int64_t operators_after = 0;
  // Nodes of which only the types, names or annotations changed.
  int64_t relabelled = 0;
  std::vector<RuleChanges> changes;
};

}  // namespace tenon::debug

struct tenon::detail::ReportState {
  const Module& module;
  std::string title;
  Census first;
  Census last;
  std::vector<debug::PassRecord> passes;
  std::string drawing;

  // Each node as it was printed after the last pass that succeeded, by id.
  std::vector<std::string> lines;
  std::chrono::steady_clock::time_point pass_start;
};
