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

class Activity;
class Trace;

/// How much is verified, and when. The input is always verified in full.
enum class VerifyMode : uint8_t {
  kChanged,  ///< After each pass, what it touched.
  kFull,     ///< After each pass, everything.
  kEnd,      ///< Everything, once, after the last pass. A failure undoes the whole pipeline.
};

/// What happens after a pass has failed.
enum class OnFailure : uint8_t {
  kStop,
  kSkip,  ///< Undo the faulty rule or pass, leave it out from then on, warn, and go on.
};

/// One run of one pass, as hooks see it.
struct PassEvent {
  /// The module that it runs on.
  Module& module;
  /// The pass and its options.
  const PipelineStep& step;
  /// Its place among the pipeline's passes as written, from 1, and how many there are.
  int position = 0;
  int total = 0;
  /// What it did. Empty before the pass.
  std::span<const Edit> edits;
  /// The accuracy that it has declared to lose, if any.
  std::optional<AccuracyLoss> loss;
};

/// Which passes to print the module around. "all" stands for every pass.
struct PrintIr {
  /// Names of passes.
  std::vector<std::string> before;
  std::vector<std::string> after;
  /// After each pass that changed something.
  bool on_change = false;
  /// Gets a heading such as "after dce (2 of 5)", and the module as text.
  std::function<void(std::string_view heading, std::string_view text)> sink;
};

/// How RunPasses runs. Set fields by name: a later release may add some.
struct RunOptions {
  /// The default costs in proportion to the edits.
  VerifyMode verify = VerifyMode::kChanged;
  /// By default the run ends at the first failure.
  OnFailure on_failure = OnFailure::kStop;
  /// Passes and rules to leave out, by name. Write "PASS/RULE" for a rule that is in no group of
  /// the registry.
  std::vector<std::string> skip;
  /// Allows no rule or fold that declares itself inexact.
  bool exact = false;
  /// No rule fires after this many rewrites in the whole run.
  std::optional<int64_t> rewrite_limit;
  /// Measures time per rule, at the cost of two clock readings for each attempt.
  bool time_rules = false;
  /// How many threads may work on one large tensor, the caller's included; 0 is one for each core.
  /// Passes still run one at a time, and the result does not depend on it.
  int threads = 1;
  /// By default nothing is printed.
  PrintIr print;
  /// If not null, gets a span for each pass, each verification, and each repeat and its rounds.
  Trace* trace = nullptr;
  /// If not null, says at all times which pass and rule run, for a handler of signals to read.
  Activity* activity = nullptr;
  /// Asked often while a pass runs, on its thread. Once it says yes, that pass is rolled back and
  /// the run ends as kCancelled.
  std::function<bool()> is_cancelled;
  /// The seconds after which a run of a pass has failed. Like cancelling, this takes effect at the
  /// pass's next edit, walk or PassContext::CheckCancelled; for one with none, see Activity::stage.
  std::optional<double> pass_timeout;
  /// Rules for which notes say why they did not fire where they came nearest.
  std::vector<std::string> explain;

  /// Called before each run of each pass. No hook may edit the module.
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
  /// What Lend has added.
  std::vector<std::pair<const std::type_info*, void*>> host_objects;
};

/// What one rule did in one pass.
struct RuleStatistics {
  /// How often it fired.
  int64_t rewrites = 0;
  /// 0 unless RunOptions::time_rules is set.
  double seconds = 0;
};

/// Summed over all runs of one pass of the pipeline.
struct PassStatistics {
  /// The pass's name.
  std::string name;
  /// More than 1 inside `repeat`; 0 if it was skipped or never reached.
  int runs = 0;
  /// The primitive edits that were kept.
  int64_t edits = 0;
  /// Wall time in the pass, and in verifying what it did.
  double seconds = 0;
  double verify_seconds = 0;
  /// By the rule's name.
  std::map<std::string, RuleStatistics, std::less<>> rules;
  /// What the pass gave to PassContext::Count.
  std::map<std::string, int64_t, std::less<>> counters;
  /// The accuracy that it declared to lose, if any.
  std::optional<AccuracyLoss> loss;
};

/// How a run ended, and whose fault that is.
enum class RunOutcome : uint8_t {
  kDone,
  kBadPipeline,   ///< The text did not parse, or a skipped name is unknown. Nothing ran.
  kInvalidInput,  ///< The input did not verify, or a pass refused it.
  kPassFailed,    ///< A pass broke the graph, threw, returned an error, or timed out.
  kCancelled,     ///< RunOptions::is_cancelled said so.
};

/// What RunPasses gives. Check `ok()` or `status()`.
struct RunResult {
  /// kDone also where OnFailure::kSkip left something out.
  RunOutcome outcome = RunOutcome::kDone;
  /// Errors, warnings and notes, in order.
  std::vector<Diagnostic> diagnostics;
  /// In the order of the pipeline as written.
  std::vector<PassStatistics> statistics;
  /// Wall time in verifying the input.
  double input_verify_seconds = 0;

  /// Whether the whole pipeline ran.
  bool ok() const { return outcome == RunOutcome::kDone; }
  /// OK, or the errors as formatted text.
  absl::Status status() const;
};

/// Verifies the module, then runs the passes and verifies after each. When a pass fails, the module
/// is as it was before that pass.
RunResult RunPasses(Module& module, const Pipeline& pipeline, const RunOptions& options = {});
/// The same for a pipeline as text, such as "default" or "repeat(fold,dce)".
RunResult RunPasses(Module& module, std::string_view pipeline, const RunOptions& options = {});

}  // namespace tenon
