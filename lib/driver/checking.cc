// What the numeric check runs on, and the check of the passes that change a model's interface.

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/support/status_macros.h"
#include "lib/core/support/strings.h"
#include "lib/debug/referee.h"
#include "lib/driver/old_batches.h"
#include "lib/driver/support.h"
#include "tenon/debug/peaks.h"
#include "tenon/driver/messages.h"
#include "tenon/ir/clone.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

absl::Status RequireInputsOf(const Graph& graph, const debug::Values& run) {
  std::vector<std::string> names;
  for (const Port& port : graph.input_ports()) names.push_back(port.name);
  for (const auto& [name, value] : run) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat("the model has no input '", name, "'", Suggest(name, names)));
    }
    const Type wanted = graph.argument(found - names.begin()).type();
    if (const Type given = graph.context().TypeOf(value); !Agree(wanted, given)) {
      return absl::InvalidArgumentError(absl::StrCat("the input '", name, "' is ", ToString(wanted),
                                                     ", but is given ", ToString(given)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status driver::ValidateNumbers(const CheckSettings& settings) {
  const debug::Tolerance& tolerance = settings.tolerance;
  if (!(tolerance.relative.value_or(0) >= 0 && tolerance.absolute.value_or(0) >= 0)) {
    return absl::OutOfRangeError("rtol and atol take numbers that are not negative");
  }
  if (!(settings.runtime.timeout_seconds > 0)) {
    return absl::OutOfRangeError("the check's timeout must be above 0");
  }
  return absl::OkStatus();
}

absl::StatusOr<debug::CheckOptions> MakeCheckOptions(const Graph& graph,
                                                     const CheckSettings& settings) {
  TENON_RETURN_IF_ERROR(driver::ValidateNumbers(settings));
  TENON_ASSIGN_OR_RETURN(std::vector<debug::Values> runs,
                         debug::ReadInputs(graph, settings.input_files));
  for (const debug::Values& run : settings.inputs) {
    TENON_RETURN_IF_ERROR(RequireInputsOf(graph, run));
    runs.push_back(run);
  }
  if (runs.empty() && settings.replayed_inputs) runs.push_back(*settings.replayed_inputs);
  return debug::CheckOptions{.inputs = {.seed = settings.seed, .given = std::move(runs)},
                             .tolerance = settings.tolerance,
                             .progress = settings.progress};
}

namespace driver {

debug::Executor& RequireExecutor(const CheckSettings& settings,
                                 std::unique_ptr<debug::Executor>& loaded) {
  if (settings.executor != nullptr) return *settings.executor;
  auto runtime = debug::LoadOnnxRuntime(settings.runtime);
  if (!runtime.ok()) throw Rejection{RunOutcome::kInvalidInput, MissingRuntime(runtime.status())};
  loaded = *std::move(runtime);
  return *loaded;
}

onnx::PeakMeter MakePeakMeter(const CheckSettings& settings, const debug::InputOptions& inputs) {
  return {[&settings, &inputs](const Module& module) {
    if (settings.executor != nullptr)
      return debug::MeasurePeaks(module, *settings.executor, inputs);
    const std::unique_ptr<debug::Executor> executor =
        debug::LoadOnnxRuntime(settings.runtime).value_or(debug::MakeKernelExecutor({}));
    return debug::MeasurePeaks(module, *executor, inputs);
  }};
}

void InterfaceHistory::Attach(RunOptions& options) {
  options.before_pass = [this, earlier = options.before_pass](const PassEvent& event) {
    if (earlier) earlier(event);
    steps_.push_back(event.step);
    states_.push_back(Clone(event.module));
    declared_ = onnx::InputChange::kNone;
  };
  options.Lend(declared_);
  options.after_pass = [this, earlier = options.after_pass](const PassEvent& event) {
    if (earlier) earlier(event);
    if (declared_ == onnx::InputChange::kNone) return;
    changes_batch_ = declared_ == onnx::InputChange::kNewBatch;
    const int kept = changes_batch_ ? 1 : 0;
    steps_.erase(steps_.begin(), steps_.end() - kept);
    states_.erase(states_.begin(), states_.end() - kept);
  };
}

void InterfaceHistory::Finish(const Module& module) { states_.push_back(Clone(module)); }

void InterfaceHistory::Check(debug::Executor& executor, const debug::CheckOptions& options,
                             debug::CheckedRun& checked) {
  if (steps_.empty()) return;
  const Module& last = *states_.back();
  if (!Verify(*states_.front()).empty() || !Verify(last).empty()) return;
  // The check of the other passes says so, if the model does not run.
  auto referee = debug::Referee::Create(last, last, executor, options);
  if (!referee.ok()) return;
  // The model as it was need not run on the new inputs at all.
  debug::LoadedProgram old = executor.Load(*states_.front());
  if (changes_batch_ && old.ok())
    old = InOldBatches(*std::move(old), states_.front()->main(), last.main());
  debug::CheckResult result = referee->JudgeAsItIs(old);
  if (result.verdict != debug::Verdict::kDifferent || !referee->found_wrong_output()) return;

  size_t culprit = 0;
  while (culprit + 1 < steps_.size() && referee->StillDiffers(*states_[culprit + 1]) == true) {
    ++culprit;
  }
  const Pass& pass = *steps_[culprit].pass;
  std::erase_if(checked.run.diagnostics,
                [](const Diagnostic& other) { return other.severity == Severity::kError; });
  checked.run.outcome = RunOutcome::kPassFailed;
  checked.run.diagnostics.push_back(
      {.title = absl::StrCat("pass '", pass.name, "' changed the results"),
       .code = "numeric-mismatch",
       .message = "from its result back to its input, " + result.summary,
       .pass = pass.name,
       .cpp_file = pass.where.file_name(),
       .cpp_line = static_cast<int>(pass.where.line())});
  checked.check = std::move(result);
  checked.culprit = debug::Culprit{steps_[culprit], std::move(states_[culprit])};
}

}  // namespace driver

Diagnostic MissingRuntime(const absl::Status& cause) {
  return {.title = std::string(cause.message()),
          .hints = {{.before = "comparing results needs it: install conda-forge's onnxruntime-cpp, "
                               "or name libonnxruntime.so with ",
                     .option = "runtime",
                     .value = "FILE"}}};
}

}  // namespace tenon
