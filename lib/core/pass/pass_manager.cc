#include "tenon/pass/pass_manager.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <chrono>

#include "lib/core/analysis/merged_claims.h"
#include "lib/core/analysis/separate_sizes.h"
#include "lib/core/analysis/settled_nodes.h"
#include "lib/core/ir/editor.h"
#include "lib/core/ir/whole_savepoint.h"
#include "lib/core/pass/activity_scope.h"
#include "lib/core/pass/contract.h"
#include "lib/core/pass/explanations.h"
#include "lib/core/pass/failure.h"
#include "lib/core/pass/operator_contract.h"
#include "lib/core/pass/pass_run.h"
#include "lib/core/pass/repair_hints.h"
#include "lib/core/pass/run_aside.h"
#include "lib/core/pass/run_options.h"
#include "lib/core/support/access.h"
#include "lib/core/support/stopwatch.h"
#include "lib/core/support/strings.h"
#include "tenon/ir/sources.h"
#include "tenon/pass/trace.h"
#include "tenon/support/status_hints.h"
#include "tenon/text/text.h"
#include "tenon/verify/misfits.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

void Flatten(const Pipeline& pipeline, std::vector<const PipelineStep*>& passes) {
  for (const PipelineStep& step : pipeline) {
    if (step.pass != nullptr) passes.push_back(&step);
    Flatten(step.repeated, passes);
  }
}

class PipelineRunner {
 public:
  PipelineRunner(Module& module, const Pipeline& pipeline, const RunOptions& options)
      : module_(module),
        pipeline_(pipeline),
        options_(options),
        run_{module, options},
        operators_(module),
        outer_settled_(std::exchange(detail::Editor::State(module).settled, &settled_)) {
    Flatten(pipeline, passes_);
    for (const PipelineStep* step : passes_) {
      run_.result.statistics.push_back({.name = step->pass->name, .loss = step->pass->loss});
    }
    for (const std::string& name : options.skip) {
      run_.skipped.insert(UnregisteredRule(name, module.context().registry()).value_or(name));
    }
  }

  PipelineRunner(const PipelineRunner&) = delete;
  PipelineRunner& operator=(const PipelineRunner&) = delete;
  ~PipelineRunner() { detail::Editor::State(module_).settled = outer_settled_; }

  RunResult Run() && {
    if (SourcesAreUnchanged() && VerifyInput()) {
      // Skipping a pass means knowing of its fault before the next one runs.
      if (options_.verify == VerifyMode::kEnd && options_.on_failure == OnFailure::kStop) {
        whole_run_.emplace(module_);
      }
      Changers changers;
      if (RunSteps(pipeline_, changers) && whole_run_) VerifyAtEnd();
      if (run_.result.ok() && !changers.empty()) DeclareSeparateSizes(module_.main());
      detail::ReportExplanations(run_);
    }
    return std::move(run_.result);
  }

  RunResult RunAside(bool verifies) && {
    verifies_ = verifies;
    Changers changers;
    if (SourcesAreUnchanged()) RunSteps(pipeline_, changers);
    return std::move(run_.result);
  }

 private:
  // "'peephole' (rule 'a')" for each pass that changed the graph.
  using Changers = std::vector<std::string>;
  // The errors of a run of a pass; none if it went well.
  using Errors = std::vector<Diagnostic>;
  // Where one run of a pass starts in the journal of the whole run.
  struct Span {
    const PipelineStep* step;
    size_t start;
  };

  bool Stop(RunOutcome outcome, Errors errors) {
    run_.result.outcome = outcome;
    for (Diagnostic& error : errors) run_.Report(std::move(error));
    return false;
  }

  size_t IndexOf(const PipelineStep& step) const {
    return std::ranges::find(passes_, &step) - passes_.begin();
  }

  PassEvent Event(const PipelineStep& step, std::span<const Edit> edits = {}) const {
    const size_t index = IndexOf(step);
    return {module_,
            step,
            static_cast<int>(index) + 1,
            static_cast<int>(passes_.size()),
            edits,
            run_.result.statistics[index].loss};
  }

  bool SourcesAreUnchanged() {
    const absl::Status status = CheckSources(module_);
    if (status.ok()) return true;
    const Diagnostic error = {.title = std::string(status.message()), .code = "input-changed"};
    return Stop(RunOutcome::kInvalidInput, {error});
  }

  // Whether that made the module valid.
  bool Tolerate() {
    std::vector<Diagnostic> warnings = TolerateMisfits(module_);
    for (Diagnostic& warning : warnings) run_.Report(std::move(warning));
    return !warnings.empty();
  }

  bool InputIsVerified() const {
    return std::ranges::any_of(options_.host_objects, [this](const auto& lent) {
      if (*lent.first != typeid(detail::VerifiedInput)) return false;
      const auto& verified = *static_cast<const detail::VerifiedInput*>(lent.second);
      return verified.module == &module_ && verified.revision == module_.revision();
    });
  }

  bool VerifyInput() {
    const Stopwatch stopwatch(run_.result.input_verify_seconds);
    const Trace::Span traced(options_.trace, "verify input", "verify");
    const detail::ActivityScope activity(options_, module_);
    detail::WholeSavepoint start(module_);
    const Pass* first = passes_.empty() ? nullptr : passes_[0]->pass;
    const auto leaves_to_first_pass = [&](const std::vector<Violation>& violations) {
      is_unsound_ = first != nullptr && !run_.skipped.contains(first->name) &&
                    std::ranges::all_of(violations, [first](const Violation& violation) {
                      return Names(first->repairs, violation.invariant);
                    });
      return is_unsound_;
    };
    // What is excused must not hide what is wrong with the operators.
    const std::vector<Violation> violations = operators_.CheckInput([&] {
      std::vector<Violation> found =
          InputIsVerified() ? std::vector<Violation>() : detail::Verify(module_, settled_);
      if (found.empty()) {
        settled_.revision = module_.revision();
      } else if (leaves_to_first_pass(found) || (first != nullptr && Tolerate())) {
        found.clear();
      }
      return found;
    });
    if (violations.empty() || leaves_to_first_pass(violations)) return true;
    Errors errors = DescribeAll(violations, "the model is invalid");
    HintAtRepairs(module_, violations, errors);
    start.Rollback();
    return Stop(RunOutcome::kInvalidInput, std::move(errors));
  }

  bool RunSteps(const Pipeline& steps, Changers& changers) {
    return std::ranges::all_of(steps, [&](const PipelineStep& step) {
      return step.pass != nullptr ? RunPass(step, changers) : Repeat(step, changers);
    });
  }

  bool Repeat(const PipelineStep& group, Changers& changers) {
    const Trace::Span traced(options_.trace, "repeat", "repeat");
    Changers in_round;
    for (int round = 0; round < group.max_rounds; ++round) {
      const Trace::Span traced_round(options_.trace, absl::StrCat("round ", round + 1), "repeat");
      in_round.clear();
      if (!RunSteps(group.repeated, in_round)) return false;
      if (in_round.empty()) return true;
      if (round == 0) changers.insert(changers.end(), in_round.begin(), in_round.end());
    }
    run_.Report({.severity = Severity::kWarning,
                 .title = absl::StrCat("repeat(", ToString(group.repeated), ") did not settle in ",
                                       Plural(group.max_rounds, "round")),
                 .code = "no-fixed-point",
                 .message = "still changing the graph: " + absl::StrJoin(in_round, ", ")});
    return true;
  }

  bool RunPass(const PipelineStep& step, Changers& changers) {
    // Each further attempt follows the skipping of one more rule.
    while (!run_.skipped.contains(step.pass->name)) {
      Trace::Span traced(options_.trace, step.pass->name, "pass");
      detail::WholeSavepoint start(module_);
      detail::PassRun run{run_, step, run_.result.statistics[IndexOf(step)]};
      const auto earlier_loss = std::exchange(run.statistics.loss, step.pass->loss);
      Errors errors = Attempt(run, start);
      traced.Note("edits", std::ssize(start.edits()));
      // The pass may have read a mixture, and is not to blame for what it made of that.
      if (!SourcesAreUnchanged()) {
        start.Rollback();
        return false;
      }
      if (errors.empty()) {
        WeakenMergedClaims(start);
        if (is_settled_current_) settled_.revision = module_.revision();
        Succeed(run, start, changers);
        if (!run.statistics.loss) run.statistics.loss = earlier_loss;
        return true;
      }
      if (run.was_cancelled) {
        start.Rollback();
        errors.back().notes.emplace_back("the graph is back as it was before this pass");
        return Stop(RunOutcome::kCancelled, std::move(errors));
      }
      if (!run.refused && options_.on_broken_graph) {
        options_.on_broken_graph(Event(step, start.edits()), errors);
      }
      traced.Note("failed", 1);
      start.Rollback();
      if (run.refused) return Stop(RunOutcome::kInvalidInput, std::move(errors));
      if (options_.on_failure == OnFailure::kStop || is_unsound_) {
        errors.back().notes.emplace_back("the graph is back as it was before this pass");
        return Stop(RunOutcome::kPassFailed, std::move(errors));
      }
      Skip(*step.pass, std::move(errors.front()));
    }
    return true;
  }

  void Skip(const Pass& pass, Diagnostic error) {
    // The rule that ran when time was up need not be the one that took it.
    const bool skips_rule =
        !error.rule.empty() && error.code != "timeout" && run_.skipped.insert(error.rule).second;
    if (!skips_rule) run_.skipped.insert(pass.name);
    error.severity = Severity::kWarning;
    error.notes.push_back(absl::StrCat("the ", skips_rule ? "rule '" : "pass '",
                                       skips_rule ? error.rule : pass.name,
                                       "' is undone, and skipped from here on"));
    run_.Report(std::move(error));
  }

  Errors Attempt(detail::PassRun& run, const Savepoint& start) {
    const Pass& pass = *run.step.pass;
    const PassEvent before = Event(run.step);
    PrintIf(options_.print.before, "before", before);
    if (options_.before_pass) options_.before_pass(before);
    if (module_.revision() != revision_after_pass_) idle_steps_.clear();
    run.is_idle = std::ranges::count(idle_steps_, &run.step) != 0;
    const Interface interface(module_.main());
    if (settled_.revision != module_.revision()) settled_ = {};
    is_settled_current_ = false;
    if (whole_run_) spans_.push_back({&run.step, whole_run_->edits().size()});

    detail::ModuleState& state = detail::Editor::State(module_);
    state.throwing_rule = 0;
    const auto abort = [&](std::string_view code, std::string message, const Caller* where) {
      const RuleTag* rule = state.throwing_rule != 0 ? &state.rules[state.throwing_rule] : nullptr;
      return Errors{
          DescribeAbort(Event(run.step, start.edits()), code, std::move(message), rule, where)};
    };
    bool is_overdue = false;
    try {
      detail::ActivityScope activity(options_, before);
      if (Errors unmet = CheckNeeds(before); !unmet.empty()) return unmet;
      const absl::Status status = Execute(run, is_overdue);
      activity.BeginVerifying();
      if (!run.violations.empty()) return BlameAll(run.violations, Event(run.step, start.edits()));
      if (status.ok()) return CheckResult(run, start, interface);
      if (!run.refused) return abort("pass-error", std::string(status.message()), nullptr);
      return {{.title = std::string(status.message()),
               .code = "unsupported",
               .hints = HintsOf(status),
               .pass = pass.name}};
    } catch (const Cancelled&) {
      run.was_cancelled = !is_overdue;
      const RuleTag* rule = state.throwing_rule != 0 ? &state.rules[state.throwing_rule] : nullptr;
      return {DescribeCancellation(Event(run.step, start.edits()), rule,
                                   is_overdue ? options_.pass_timeout : std::nullopt)};
    } catch (const IrError& error) {
      const Caller where = error.where();
      // One that wraps another exception only gives that a line.
      const bool wraps = dynamic_cast<const std::nested_exception*>(&error) != nullptr;
      return abort(wraps ? "exception" : "ir-error", error.what(), &where);
    } catch (const std::exception& error) {
      return abort("exception", error.what(), nullptr);
    } catch (...) {
      return abort("exception", "it threw something that is no std::exception", nullptr);
    }
  }

  Errors CheckNeeds(const PassEvent& event) const {
    const Pass& pass = *event.step.pass;
    Errors errors = DescribeAll(CheckInvariants(module_, pass.needs, pass.where),
                                NamePass(event) + " needs what does not hold before it");
    for (Diagnostic& error : errors) {
      error.pass = pass.name;
      for (const Pass* other : module_.context().registry().passes()) {
        if (Names(other->promises, error.code)) {
          error.notes.push_back(absl::StrCat("run '", other->name, "' first"));
        }
      }
    }
    return errors;
  }

  // Empty if nothing can stop the pass.
  std::function<bool()> StopCondition(bool& is_overdue) const {
    if (!options_.pass_timeout) return options_.is_cancelled;
    using Clock = std::chrono::steady_clock;
    return [this, &is_overdue, start = Clock::now()] {
      if (options_.is_cancelled && options_.is_cancelled()) return true;
      const std::chrono::duration<double> taken = Clock::now() - start;
      is_overdue = taken.count() > options_.pass_timeout;
      return is_overdue;
    };
  }

  absl::Status Execute(detail::PassRun& run, bool& is_overdue) const {
    const Stopwatch stopwatch(run.statistics.seconds);
    ++run.statistics.runs;
    auto context = detail::Access::Make<PassContext>(run);
    detail::Cancellation& cancellation = detail::Editor::State(run.pipeline.module).cancellation;
    const std::function<bool()> must_stop = StopCondition(is_overdue);
    const detail::Cancellation::Scope cancellable(cancellation, must_stop);
    cancellation.Check();
    absl::Status status;
    try {
      status = run.step.pass->run(run.pipeline.module, context);
    } catch (...) {
      // The pass may have turned Cancelled into an error of its own, or swallowed it.
      cancellation.Check();
      throw;
    }
    cancellation.Check();
    return status;
  }

  std::vector<Violation> VerifyAfterPass(const Savepoint& start) {
    if (is_unsound_) return Verify(module_);
    if (whole_run_) return {};
    is_settled_current_ = true;
    if (options_.verify != VerifyMode::kFull) return detail::VerifyChanges(start, settled_);
    std::vector<Violation> violations = detail::Verify(module_, settled_);
    NoteWhatChangesMiss(violations, start);
    return violations;
  }

  Errors CheckResult(detail::PassRun& run, const Savepoint& start, const Interface& interface) {
    if (!verifies_) return {};
    const Stopwatch stopwatch(run.statistics.verify_seconds);
    const Trace::Span traced(options_.trace, "verify", "verify");
    const Pass& pass = *run.step.pass;
    if (is_unsound_) Tolerate();
    std::vector<Violation> violations =
        operators_.CheckChanges(start, [&] { return VerifyAfterPass(start); });
    // What a repair leaves of the faults that it accepts is still the model's.
    run.refused = is_unsound_ && !violations.empty() &&
                  std::ranges::all_of(violations, [&pass](const Violation& violation) {
                    return Names(pass.repairs, violation.invariant);
                  });
    if (run.refused)
      return DescribeAll(violations, "the model is still invalid after '" + pass.name + "'");
    if (violations.empty()) violations = CheckInvariants(module_, pass.promises, pass.where);
    if (violations.empty()) violations = interface.FindStaleInputs(module_.main(), start.edits());
    if (violations.empty() && start.changed() && !pass.changes_interface) {
      violations = interface.Compare(module_.main());
    }
    return BlameAll(violations, Event(run.step, start.edits()));
  }

  void Succeed(detail::PassRun& run, const Savepoint& start, Changers& changers) {
    is_unsound_ = false;
    const PassEvent event = Event(run.step, start.edits());
    run.statistics.edits += std::ssize(event.edits);
    revision_after_pass_ = module_.revision();
    if (!run.is_idle) idle_steps_.push_back(&run.step);
    if (start.changed()) {
      idle_steps_.clear();
      const auto by_rule = std::find_if(event.edits.rbegin(), event.edits.rend(),
                                        [](const Edit& edit) { return edit.rule() != nullptr; });
      changers.push_back(absl::StrCat("'", run.step.pass->name, "'",
                                      by_rule != event.edits.rend()
                                          ? absl::StrCat(" (rule '", by_rule->rule()->name, "')")
                                          : ""));
    }
    if (options_.print.on_change && start.changed()) {
      PrintIf({"all"}, "after", event);
    } else {
      PrintIf(options_.print.after, "after", event);
    }
    if (options_.after_pass) options_.after_pass(event);
  }

  void PrintIf(const std::vector<std::string>& passes, std::string_view when,
               const PassEvent& event) const {
    const std::string& name = event.step.pass->name;
    if (!options_.print.sink || !(Names(passes, name) || Names(passes, "all"))) return;
    options_.print.sink(
        absl::StrCat(when, " ", name, " (", event.position, " of ", event.total, ")"),
        Print(module_, {.elide_tensors = true, .annotations = false}));
  }

  // The journal of the whole run still tells which pass last touched a fault.
  void VerifyAtEnd() {
    if (spans_.empty()) return;
    std::vector<Violation> violations;
    {
      const Stopwatch stopwatch(run_.result.statistics.back().verify_seconds);
      const Trace::Span traced(options_.trace, "verify output", "verify");
      const detail::ActivityScope activity(options_, module_);
      violations = Verify(module_);
    }
    if (violations.empty()) return;
    const std::span<const Edit> edits = whole_run_->edits();
    const Edit* culprit = Blame(violations.front(), edits);
    const size_t place = culprit != nullptr ? culprit - edits.data() : edits.size();
    const auto next = std::ranges::upper_bound(spans_, place, {}, &Span::start);
    const Span& span = *std::prev(next);
    const size_t end = next != spans_.end() ? next->start : edits.size();
    const PassEvent event = Event(*span.step, edits.subspan(span.start, end - span.start));
    Errors errors = BlameAll(violations, event);
    if (options_.on_broken_graph) options_.on_broken_graph(event, errors);
    errors.back().notes.emplace_back(
        "the graph was verified only at the end, so the fault may be an earlier pass's; it is back "
        "as it was before the first");
    whole_run_->Rollback();
    Stop(RunOutcome::kPassFailed, std::move(errors));
  }

  Module& module_;
  const Pipeline& pipeline_;
  const RunOptions& options_;
  detail::PipelineRun run_;
  OperatorContract operators_;
  detail::SettledNodes settled_;
  const detail::SettledNodes* outer_settled_;
  // Whether the verifier has told `settled_` of all that the running pass did.
  bool is_settled_current_ = false;
  std::vector<const PipelineStep*> passes_;
  // Those that have run since the last change, unless the host has edited the module meanwhile.
  std::vector<const PipelineStep*> idle_steps_;
  uint64_t revision_after_pass_ = 0;
  // The input is invalid, and the first pass has yet to repair it.
  bool is_unsound_ = false;
  bool verifies_ = true;
  std::optional<detail::WholeSavepoint> whole_run_;
  std::vector<Span> spans_;
};

}  // namespace

absl::Status RunResult::status() const {
  if (ok()) return absl::OkStatus();
  std::string text;
  for (const Diagnostic& diagnostic : diagnostics) {
    if (diagnostic.severity == Severity::kError) text += Format(diagnostic);
  }
  if (outcome == RunOutcome::kCancelled) return absl::CancelledError(text);
  return outcome == RunOutcome::kPassFailed ? absl::InternalError(text)
                                            : absl::InvalidArgumentError(text);
}

RunResult RunPasses(Module& module, const Pipeline& pipeline, const RunOptions& options) {
  if (auto refusal = RefuseOptions(module.context().registry(), options)) return *refusal;
  return PipelineRunner(module, pipeline, options).Run();
}

RunResult detail::RunAside(Module& module, const Pipeline& pipeline, const RunOptions& options,
                           bool verifies) {
  if (auto refusal = RefuseOptions(module.context().registry(), options)) return *refusal;
  RunOptions stopping = options;
  stopping.on_failure = OnFailure::kStop;
  return PipelineRunner(module, pipeline, stopping).RunAside(verifies);
}

RunResult RunPasses(Module& module, std::string_view pipeline, const RunOptions& options) {
  const absl::StatusOr<Pipeline> parsed = ParsePipeline(pipeline, module.context().registry());
  return parsed.ok() ? RunPasses(module, *parsed, options)
                     : BadPipeline(std::string(parsed.status().message()));
}

}  // namespace tenon
