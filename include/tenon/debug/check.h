#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/debug/compare.h"
#include "tenon/debug/inputs.h"
#include "tenon/pass/pass_manager.h"

namespace tenon::debug {

/// How results are compared, and how far a mismatch is traced.
struct CheckOptions {
  /// What the models run on.
  InputOptions inputs;
  /// How far their outputs may differ.
  Tolerance tolerance;
  /// The file that the module was read from. If the executor can run it, import and export are
  /// checked too, and no pass is blamed for them.
  std::string source_file;
  /// Without this, a mismatch is traced to its pass and rule, and not to the first differing value.
  bool find_first_value = true;
  /// Told what the check is doing.
  std::function<void(std::string_view)> progress;
  /// Called before the pipeline starts again without a faulty rule.
  std::function<void()> on_restart;
  /// Also runs the changed model under Executor::optimizing(). A failure or a difference there
  /// counts, unless the original shows it too.
  bool with_optimizer = true;
};

/// What a comparison of two models found.
enum class Verdict : uint8_t {
  kSame,
  kDifferent,
  kNotChecked,  ///< No difference was found, but all or part of the outputs proved nothing.
};

/// A verdict, with its grounds.
struct CheckResult {
  /// Only kSame is evidence that the models agree.
  Verdict verdict = Verdict::kNotChecked;
  /// What agreed, what differed, or why it was not checked.
  std::string summary;
  /// Those on which the outputs differed; else the first that were tried.
  Values inputs;
  /// Whether the difference shows only under Executor::optimizing().
  bool needs_optimizer = false;
  /// One "pinned-size" for each dynamic axis that ran at a single size.
  std::vector<Diagnostic> warnings;
};

/// Compares the outputs that two models share by name.
CheckResult CompareModels(const Module& expected, const Module& actual, Executor& executor,
                          const CheckOptions& options = {});

/// The step that changed the results.
struct Culprit {
  /// The pass, with its options.
  PipelineStep step;
  /// The graph before that pass.
  std::unique_ptr<Module> before_pass;
  /// The graph just before the faulty rewrite, and in it the node rewritten, if that is known.
  std::unique_ptr<Module> before_rewrite;
  const Node* node = nullptr;
};

/// What RunPassesChecked gives.
struct CheckedRun {
  /// Its diagnostics include the check's: "numeric-mismatch", "not-checked" or "pinned-size".
  RunResult run;
  /// The last comparison.
  CheckResult check;
  /// Set if the run failed because a pass changed the results.
  std::optional<Culprit> culprit;
};

/// RunPasses, then a comparison of the results before and after. A mismatch is bisected to the pass
/// and to the single rewrite, and undoes the whole pipeline; under OnFailure::kSkip the pipeline
/// then runs again without the culprit. Bisection replays passes, so they must be deterministic.
/// A pass that declares a loss is held to that, and the passes around it to the tolerance.
CheckedRun RunPassesChecked(Module& module, const Pipeline& pipeline, Executor& executor,
                            const RunOptions& run_options = {}, const CheckOptions& options = {});

}  // namespace tenon::debug
