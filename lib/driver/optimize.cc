#include "tenon/driver/optimize.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <filesystem>

#include "lib/core/ir/source_files.h"
#include "lib/core/ir/whole_savepoint.h"
#include "lib/core/pass/run_aside.h"
#include "lib/core/support/status_macros.h"
#include "lib/core/support/stopwatch.h"
#include "lib/driver/support.h"
#include "lib/driver/writable.h"
#include "lib/onnx/io/read_back.h"
#include "tenon/debug/report.h"
#include "tenon/driver/messages.h"
#include "tenon/ir/sources.h"
#include "tenon/onnx/interface.h"
#include "tenon/pass/trace.h"
#include "tenon/verify/misfits.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

using driver::AppendAll;

// Since it was read, a file may have been saved over, or the process may have changed its folder.
bool IsStillAtItsPath(const Model& model) {
  const detail::FileWatch* file = detail::FileWatch::Of(model.file.get());
  return file != nullptr && file->IsAt(file->name()) && !file->WasReplaced() &&
         std::ranges::none_of(detail::SourcesOf(*model.module), &detail::FileWatch::WasReplaced);
}

// One call of Optimize.
class Optimization {
 public:
  Optimization(Model& model, const OptimizeOptions& options, Plan plan)
      : model_(model),
        module_(*model.module),
        options_(options),
        plan_(std::move(plan)),
        run_options_(options.run),
        was_as_read_(driver::IsAsRead(model)),
        is_trusted_(driver::IsTrusted(model) && driver::IsStock(plan_.passes, module_.context())),
        failing_(plan_.passes) {
    run_options_.Lend(options.fold_budget);
    run_options_.Lend(meter_);
    if (options.torch.weights != nullptr) run_options_.Lend(*options.torch.weights);
  }

  OptimizeResult Run() && {
    try {
      Prepare();
      if (checked_.run.ok())
        options_.must_be_writable && !is_trusted_ ? RunUntilWritable() : RunPassesOfPlan();
      if (checked_.run.ok() && !plan_.naming.empty()) NamePorts();
      Conclude();
    } catch (const driver::Rejection& rejection) {
      Fail(rejection.outcome, rejection.error);
    }
    return {{std::move(checked_.run)}, std::move(checked_.check), wrote_reproducer_};
  }

 private:
  void Fail(RunOutcome outcome, Diagnostic error) {
    checked_.run.outcome = outcome;
    checked_.run.diagnostics.push_back(std::move(error));
  }

  bool has_own_inputs() const {
    return !options_.checking.inputs.empty() || !options_.checking.input_files.empty();
  }

  // All that may yet show an option to be wrong, and is then undone.
  void Prepare() {
    if (options_.check) executor_ = &driver::RequireExecutor(options_.checking, runtime_);
    const bool will_repair = driver::StartsWithRepair(plan_.passes, run_options_);
    // The pass manager does the same, if it finds the model invalid.
    const bool is_read_before_passes = !plan_.interface.empty() || plan_.passes.empty() ||
                                       options_.check || has_own_inputs() ||
                                       !options_.report.empty();
    if (!will_repair && is_read_before_passes) checked_.run.diagnostics = TolerateMisfits(module_);
    AttachObservers();
    detail::WholeSavepoint start(module_);
    if (!plan_.interface.empty()) ChangeInterface(will_repair);
    if (checked_.run.ok() && (options_.check || has_own_inputs())) ReadCheckInputs();
    // A reproducer needs the graph as it was just before the pass that failed.
    if (!checked_.run.ok() && checked_.run.outcome != RunOutcome::kPassFailed) start.Rollback();
  }

  void AttachObservers() {
    if (!options_.reproducer.empty()) {
      run_options_.on_broken_graph = [this](const PassEvent& event,
                                            std::span<const Diagnostic> errors) {
        if (options_.run.on_broken_graph) options_.run.on_broken_graph(event, errors);
        // Verifying at the end undoes all passes, so all must run again.
        if (!has_prepared_ || run_options_.verify != VerifyMode::kEnd) failing_ = {event.step};
      };
    }
    if (options_.report.empty()) return;
    const std::string name = model_.file != nullptr ? model_.file->name() : "the model";
    page_.emplace(module_, std::filesystem::path(name).filename()).Attach(run_options_);
  }

  // A new interface may be just what an invalid model lacks, so that is judged only afterwards.
  void ChangeInterface(bool will_repair) {
    bool verifies = false;
    if (!will_repair) {
      const Stopwatch stopwatch(checked_.run.input_verify_seconds);
      const Trace::Span traced(run_options_.trace, "verify input", "verify");
      verifies = Verify(module_).empty();
    }
    for (PipelineStep& step : plan_.interface) {
      if (!verifies && std::ranges::count(step.pass->options, "must-fit", &PassOption::name) > 0) {
        step.options.emplace_back("must-fit", false);
      }
    }
    RunOptions options = run_options_;
    if (options_.check) history_.Attach(options);
    Absorb(detail::RunAside(module_, plan_.interface, options, verifies));
    if (options_.check && checked_.run.ok()) history_.Finish(module_);
    if (!verifies) return;
    verified_ = {&module_, module_.revision()};
    run_options_.Lend(verified_);
  }

  void ReadCheckInputs() {
    auto options = MakeCheckOptions(module_.main(), options_.checking);
    if (!options.ok()) {
      return Fail(RunOutcome::kInvalidInput,
                  OptionError({.option = "inputs",
                               .after = ": " + std::string(options.status().message())}));
    }
    check_options_ = *std::move(options);
    // Those of a reproducer are not what the pass that failed had seen.
    if (has_own_inputs()) samples_ = check_options_.inputs;
    if (!options_.check) return;
    // The file would not read the new inputs, or take the new batch.
    const bool file_serves = options_.cut_inputs.empty() && !options_.batch;
    if (file_serves && was_as_read_ && model_.format == FileFormat::kOnnx &&
        IsStillAtItsPath(model_)) {
      check_options_.source_file = model_.file->name();
    }
    if (page_) check_options_.on_restart = [this] { page_->Restart(); };
  }

  void Absorb(RunResult part) {
    driver::BlameOption(options_, part);
    RunResult& run = checked_.run;
    run.outcome = part.outcome;
    AppendAll(run.diagnostics, std::move(part.diagnostics));
    run.statistics.insert(run.statistics.end(), part.statistics.begin(), part.statistics.end());
    run.input_verify_seconds += part.input_verify_seconds;
  }

  void RunPassesOfPlan() {
    has_prepared_ = true;
    debug::CheckedRun part =
        options_.check
            ? RunPassesChecked(module_, plan_.passes, *executor_, run_options_, check_options_)
            : debug::CheckedRun{RunPasses(module_, plan_.passes, run_options_)};
    const bool no_pass_ran = part.run.statistics.empty() || part.run.statistics[0].runs == 0;
    if (part.run.outcome == RunOutcome::kInvalidInput && no_pass_ran && was_as_read_) {
      driver::LocateInText(model_, part.run);
    }
    Absorb(std::move(part.run));
    checked_.check = std::move(part.check);
    checked_.culprit = std::move(part.culprit);
    if (!options_.check) return;
    // Comparing with the file has covered the new interface too, but cannot name a pass of it.
    const bool blames_no_pass =
        checked_.check.verdict == debug::Verdict::kDifferent && !checked_.culprit;
    if (blames_no_pass || (checked_.run.ok() && check_options_.source_file.empty())) {
      history_.Check(*executor_, check_options_, checked_);
    }
  }

  void RunUntilWritable() {
    const RunResult prepared = checked_.run;
    for (std::vector<Diagnostic> skipped;;) {
      driver::PassSteps steps(module_);
      const RunOptions plain = std::exchange(run_options_, steps.Attach(run_options_));
      RunPassesOfPlan();
      run_options_ = plain;
      std::vector<Diagnostic>& diagnostics = checked_.run.diagnostics;
      diagnostics.insert(diagnostics.begin(), skipped.begin(), skipped.end());
      if (!checked_.run.ok() || DialectOf(model_) == Dialect::kTorch) return;
      const absl::Status refusal = onnx::CheckReadsBack(module_);
      is_trusted_ = refusal.ok();
      if (refusal.ok()) return;
      checked_.check = {};
      std::optional<driver::PassSteps::Fault> fault = steps.UndoUntilWritable(refusal);
      if (!fault) return Fail(RunOutcome::kInvalidInput, ToDiagnostic(refusal));
      if (run_options_.on_failure == OnFailure::kStop) {
        failing_ = {fault->step};
        is_unwritable_ = true;
        fault->error.notes.emplace_back("the graph is back as it was before this pass");
        return Fail(RunOutcome::kPassFailed, std::move(fault->error));
      }
      steps.UndoAll();
      Diagnostic& warning = skipped.emplace_back(std::move(fault->error));
      warning.severity = Severity::kWarning;
      warning.notes.push_back(
          absl::StrCat("the pass '", warning.pass, "' is undone, and skipped from here on"));
      run_options_.skip.push_back(warning.pass);
      checked_.run = prepared;
      if (page_) page_->Restart();
    }
  }

  void NamePorts() {
    failing_ = plan_.naming;
    Absorb(detail::RunAside(module_, plan_.naming, run_options_, /*verifies=*/true));
  }

  void Conclude() {
    RunResult& run = checked_.run;
    if (run.outcome == RunOutcome::kBadPipeline) return;
    if (run.ok() && checked_.check.verdict == debug::Verdict::kSame) {
      run.diagnostics.push_back(
          {.severity = Severity::kNote, .title = "checked: " + checked_.check.summary});
    }
    if (run.outcome == RunOutcome::kPassFailed) {
      // Blame needs inputs that held still.
      driver::Accept(CheckSources(module_));
      if (!options_.reproducer.empty()) WriteReproducer();
    }
    if (page_) {
      if (checked_.culprit && checked_.culprit->node != nullptr) {
        page_->DrawFault(*checked_.culprit->node);
      }
      WriteExtra(options_.report, page_->ToHtml(run));
    }
    if (!run.ok()) return;
    if (options_.passes.empty() && !options_.pipeline) AddNotes();
    model_.revision_verified = module_.revision();
    if (is_trusted_) model_.revision_trusted = module_.revision();
  }

  void AddNotes() {
    for (const auto& note : {onnx::NoteOnOverridableInitializers(module_.main()),
                             onnx::NoteOnClaims(module_, options_.run)}) {
      if (note) checked_.run.diagnostics.push_back(*note);
    }
  }

  // A failure to write must not hide that of a pass.
  bool WriteExtra(const std::string& path, std::string_view text) {
    const absl::Status status = WriteFile(path, text);
    if (status.ok()) return true;
    Fail(checked_.run.ok() ? RunOutcome::kInvalidInput : checked_.run.outcome,
         ToDiagnostic(status));
    return false;
  }

  void WriteReproducer() {
    const std::optional<debug::Culprit>& culprit = checked_.culprit;
    debug::Reproducer reproducer = MakeReproducer(options_, failing_);
    reproducer.must_be_writable = is_unwritable_;
    if (checked_.check.verdict == debug::Verdict::kDifferent) {
      reproducer.passes = ToString(culprit ? Pipeline{culprit->step} : Pipeline());
      reproducer.check_inputs = checked_.check.inputs;
      reproducer.tolerance = options_.checking.tolerance;
    }
    wrote_reproducer_ =
        WriteExtra(options_.reproducer,
                   PrintReproducer(culprit ? *culprit->before_pass : module_, reproducer));
  }

  Model& model_;
  Module& module_;
  const OptimizeOptions& options_;
  Plan plan_;
  RunOptions run_options_;
  bool was_as_read_;
  // See Model::revision_trusted.
  bool is_trusted_;
  bool is_unwritable_ = false;
  detail::VerifiedInput verified_;
  bool has_prepared_ = false;

  std::unique_ptr<debug::Executor> runtime_;
  debug::Executor* executor_ = nullptr;
  debug::CheckOptions check_options_;
  debug::InputOptions samples_ = {.seed = options_.checking.seed};
  onnx::PeakMeter meter_ = driver::MakePeakMeter(options_.checking, samples_);
  driver::InterfaceHistory history_;
  std::optional<debug::Report> page_;
  // What must run again on the graph that a failure leaves.
  Pipeline failing_;
  debug::CheckedRun checked_;
  bool wrote_reproducer_ = false;
};

}  // namespace

OptimizeResult Optimize(Model& model, const OptimizeOptions& options) {
  Plan plan = MakePlan(model, options);
  if (!plan.validation.ok()) return {{std::move(plan.validation)}};
  return Optimization(model, options, std::move(plan)).Run();
}

debug::Reproducer MakeReproducer(const OptimizeOptions& options, const Pipeline& passes) {
  return {.passes = ToString(passes),
          .verify = options.run.verify,
          .skip = options.run.skip,
          .fold_budget = options.fold_budget,
          .plugins = options.plugins,
          .exact = options.run.exact,
          .pass_timeout = options.run.pass_timeout};
}

absl::StatusOr<std::optional<debug::Reproducer>> AdoptReproducer(Model& model,
                                                                 OptimizeOptions& options) {
  const bool is_as_read = driver::IsAsRead(model);
  TENON_ASSIGN_OR_RETURN(std::optional<debug::Reproducer> saved,
                         debug::TakeReproducer(*model.module));
  if (!saved) return saved;
  if (is_as_read) model.revision_as_read = model.module->revision();
  if (options.passes.empty()) options.passes = saved->passes;
  RunOptions& run = options.run;
  if (run.verify == RunOptions().verify) run.verify = saved->verify;
  run.skip.insert(run.skip.end(), saved->skip.begin(), saved->skip.end());
  run.exact |= saved->exact;
  if (!run.pass_timeout) run.pass_timeout = saved->pass_timeout;
  options.must_be_writable |= saved->must_be_writable;
  FoldBudget& budget = options.fold_budget;
  if (!budget.bytes) budget.bytes = saved->fold_budget.bytes;
  if (budget.work == FoldBudget().work) budget.work = saved->fold_budget.work;
  options.check |= saved->check_inputs.has_value();
  options.checking.replayed_inputs = saved->check_inputs;
  debug::Tolerance& tolerance = options.checking.tolerance;
  if (!tolerance.relative) tolerance.relative = saved->tolerance.relative;
  if (!tolerance.absolute) tolerance.absolute = saved->tolerance.absolute;
  return saved;
}

}  // namespace tenon
