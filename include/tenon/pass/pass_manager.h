#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

#include "tenon/ir/journal.h"
#include "tenon/pass/pipeline.h"
#include "tenon/support/diagnostic.h"

namespace tenon {

class Trace;

enum class VerifyMode : uint8_t {
  kChanged,  ///< After each pass, what it touched.
  kFull,     ///< After each pass, everything.
  kEnd,      ///< Everything, once, after the last pass. A failure undoes the whole pipeline.
};

enum class OnFailure : uint8_t {
  kStop,
  kSkip,  ///< Undo the faulty rule or pass, leave it out from then on, warn, and go on.
};

/// One run of one pass, as hooks see it.
struct PassEvent {
  Module& module;
  const PipelineStep& step;
  /// Its place among the pipeline's passes as written, from 1, and how many there are.
  int position = 0;
  int total = 0;
  /// What it did. Empty before the pass.
  std::span<const Edit> edits;
};

/// Which passes to print the module around. "all" stands for every pass.
struct PrintIr {
  std::vector<std::string> before;
  std::vector<std::string> after;
  /// After each pass that changed something.
  bool on_change = false;
  /// Gets a heading such as "after dce (2 of 5)", and the module as text.
  std::function<void(std::string_view heading, std::string_view text)> sink;
};

struct RunOptions {
  VerifyMode verify = VerifyMode::kChanged;
  OnFailure on_failure = OnFailure::kStop;
  /// Passes and rules to leave out, by name.
  std::vector<std::string> skip;
  /// No rule fires after this many rewrites in the whole run.
  std::optional<int64_t> rewrite_limit;
  /// Measures time per rule, at the cost of two clock readings for each attempt.
  bool time_rules = false;
  PrintIr print;
  /// If not null, gets a span for each pass, each verification, and each repeat and its rounds.
  Trace* trace = nullptr;

  std::function<void(const PassEvent&)> before_pass;
  /// Called once the pass has verified.
  std::function<void(const PassEvent&)> after_pass;
  /// Sees the broken graph, before it is rolled back.
  std::function<void(const PassEvent&, std::span<const Diagnostic>)> on_broken_graph;

  /// Lends an object to passes, which get it from PassContext::host<T>().
  template <class T>
  void Lend(T& object) {
    host_objects.emplace_back(&typeid(T), const_cast<void*>(static_cast<const void*>(&object)));
  }
  std::vector<std::pair<const std::type_info*, void*>> host_objects;
};

struct RuleStatistics {
  int64_t rewrites = 0;
  /// 0 unless RunOptions::time_rules is set.
  double seconds = 0;
};

/// Summed over all runs of one pass of the pipeline.
struct PassStatistics {
  std::string name;
  int runs = 0;
  int64_t edits = 0;
  double seconds = 0;
  double verify_seconds = 0;
  std::map<std::string, RuleStatistics, std::less<>> rules;
  std::map<std::string, int64_t, std::less<>> counters;
};

enum class RunOutcome : uint8_t {
  kDone,
  kBadPipeline,   ///< The text did not parse, or a skipped name is unknown. Nothing ran.
  kInvalidInput,  ///< The input did not verify, or a pass refused it.
  kPassFailed,    ///< A pass broke the graph, threw, or returned an error.
};

struct RunResult {
  RunOutcome outcome = RunOutcome::kDone;
  /// Errors, warnings and notes, in order.
  std::vector<Diagnostic> diagnostics;
  /// In the order of the pipeline as written.
  std::vector<PassStatistics> statistics;
  double input_verify_seconds = 0;

  bool ok() const { return outcome == RunOutcome::kDone; }
  /// OK, or the errors as formatted text.
  absl::Status status() const;
};

/// Verifies the module, then runs the passes and verifies after each. When a pass fails, the module
/// is as it was before that pass.
RunResult RunPasses(Module& module, const Pipeline& pipeline, const RunOptions& options = {});
RunResult RunPasses(Module& module, std::string_view pipeline, const RunOptions& options = {});

}  // namespace tenon
