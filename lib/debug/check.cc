// Loading models into the runtime is most of the cost: a check loads three, and bisection one more
// for each halving.

#include "tenon/debug/check.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <iterator>

#include "lib/core/ir/whole_savepoint.h"
#include "lib/debug/bisect.h"
#include "lib/debug/isolation.h"
#include "lib/debug/lossy.h"
#include "lib/debug/referee.h"
#include "tenon/debug/diff.h"
#include "tenon/ir/clone.h"
#include "tenon/onnx/onnx.h"
#include "tenon/verify/verifier.h"

namespace tenon::debug {
namespace {

class CheckedRunner {
 public:
  CheckedRunner(Module& module, const Pipeline& pipeline, Executor& executor,
                RunOptions run_options, const CheckOptions& options)
      : module_(module),
        pipeline_(pipeline),
        executor_(executor),
        run_options_(std::move(run_options)),
        options_(options),
        original_(Verify(module).empty() ? Clone(module) : nullptr),
        start_(module) {
    if (!run_options_.is_cancelled) return;
    run_options_.is_cancelled = [this, ask = run_options_.is_cancelled] {
      return was_cancelled_ = was_cancelled_ || ask();
    };
    options_.progress = [this, tell = options.progress](std::string_view what) {
      StopIfCancelled();
      if (tell) tell(what);
    };
  }

  CheckedRun Run() && {
    while (Attempt()) {
      if (options_.on_restart) options_.on_restart();
    }
    std::vector<Diagnostic>& diagnostics = result_.run.diagnostics;
    diagnostics.insert(diagnostics.begin(), skipped_.begin(), skipped_.end());
    if (result_.run.ok())
      std::ranges::copy(result_.check.warnings, std::back_inserter(diagnostics));
    if (result_.run.ok() && result_.check.verdict == Verdict::kNotChecked) {
      diagnostics.push_back({.severity = Severity::kWarning,
                             .title = "the results were not checked",
                             .code = "not-checked",
                             .message = result_.check.summary});
    }
    return std::move(result_);
  }

 private:
  // Returns whether to try again, with one more rule or pass skipped.
  bool Attempt() {
    LegRecorder recorder;
    digest_ = {};
    result_ = {RunPasses(module_, pipeline_, digest_.Attach(recorder.Attach(run_options_))),
               {.summary = "the passes did not finish"}};
    if (!result_.run.ok()) return false;
    if (original_ == nullptr) {
      result_.check.summary = "the original model is invalid";
      return false;
    }
    std::optional<Blamed> blamed;
    try {
      blamed = JudgeAll(std::move(recorder).Take());
      StopIfCancelled();
    } catch (const Cancelled&) {
      result_.check = {.summary = "the check did not finish"};
      Fail({.title = "the check was cancelled",
            .code = "cancelled",
            .notes = {"the graph is back as it was before the first pass"}});
      result_.run.outcome = RunOutcome::kCancelled;
      return false;
    }
    if (!blamed) return false;
    if (run_options_.on_failure == OnFailure::kSkip && !blamed->diagnostic.pass.empty()) {
      start_.Rollback();
      Skip(std::move(blamed->diagnostic));
      return true;
    }
    Fail(std::move(blamed->diagnostic));
    if (blamed->culprit.before_pass != nullptr) result_.culprit = std::move(blamed->culprit);
    return false;
  }

  void StopIfCancelled() const {
    if (run_options_.is_cancelled && run_options_.is_cancelled()) throw Cancelled();
  }

  std::optional<Blamed> JudgeAll(const std::vector<Leg>& legs) {
    const Module* before = original_.get();
    std::optional<CheckResult> all;
    std::vector<std::string> summaries;
    for (const Leg& leg : legs) {
      const Module& after = leg.after != nullptr ? *leg.after : module_;
      std::optional<Blamed> blamed = Judge(*before, after, leg, legs.size() > 1);
      if (result_.check.verdict == Verdict::kDifferent) return blamed;
      if (legs.size() == 1 && !leg.loss) return std::nullopt;
      const std::string whose = leg.loss ? "within the loss that " + leg.name + " declares"
                                : &leg == &legs.back() ? "after that"
                                                       : "up to the next loss";
      summaries.push_back(absl::StrCat(whose, ", ", result_.check.summary));
      if (!all) all = result_.check;
      if (result_.check.verdict == Verdict::kNotChecked) all->verdict = Verdict::kNotChecked;
      before = &after;
    }
    if (all) result_.check = *std::move(all);
    result_.check.summary =
        absl::StrJoin(summaries, result_.check.verdict == Verdict::kSame ? "; " : "\n");
    return std::nullopt;
  }

  // Leaves its verdict in the result.
  std::optional<Blamed> Judge(const Module& before, const Module& after, const Leg& leg,
                              bool has_other_legs) {
    result_.check = {};
    const bool is_first = &before == original_.get();
    // That of the original lasts from one attempt to the next.
    const bool is_lasting = is_first && !leg.loss;
    CheckOptions own_options = options_;
    own_options.tolerance.loss = leg.loss ? leg.loss : options_.tolerance.loss;
    for (Values& run : own_options.inputs.given) {
      if (!is_first) run = ConvertInputs(before.main(), std::move(run));
    }
    std::optional<Referee> own_referee;
    std::optional<Referee>& referee = is_lasting ? referee_ : own_referee;
    const CheckOptions& options = is_lasting ? options_ : own_options;
    if (is_first && !referee_ && (is_lasting || !options_.source_file.empty())) {
      referee_ = RefereeOfOriginal(is_lasting ? after : before, /*may_run_file=*/is_lasting);
      if (!referee_) return std::nullopt;
    }
    if (!referee) referee = Keep(Referee::Create(before, after, executor_, options));
    if (!referee) return std::nullopt;
    result_.check = referee->Judge(after);
    if (result_.check.verdict != Verdict::kDifferent) return std::nullopt;
    if (leg.loss) return BlameLoss(before, leg);

    Blamed blamed = Bisect(*original_, {pipeline_, run_options_, digest_, leg.runs, has_other_legs},
                           *referee, result_.check, executor_, options);
    if (blamed.is_first_pass && referee->runs_file() && referee->StillDiffers(*original_) == true) {
      BlameImport("from the file to the result, " + result_.check.summary);
      return std::nullopt;
    }
    // That no replay is wrong excuses the result only if the model itself is unsteady.
    if (blamed.culprit.before_pass == nullptr &&
        (leg.runs.begin == leg.runs.end || referee->StillDiffers(after) == false ||
         referee->StillDiffers(before) == true)) {
      result_.check.verdict = Verdict::kNotChecked;
      result_.check.summary = "two runs of the same model differ: " + result_.check.summary;
      return std::nullopt;
    }
    return blamed;
  }

  // A loss adds up over a pass's rewrites, so no single one is at fault.
  Blamed BlameLoss(const Module& before, const Leg& leg) const {
    const Pass& pass = *leg.step->pass;
    const Caller at = pass.where;
    return {{.title = leg.name + " lost more accuracy than it declares",
             .code = "numeric-mismatch",
             .message = result_.check.summary,
             .notes = {absl::StrCat("the pass is registered at ", at.file_name(), ":", at.line())},
             .pass = pass.name,
             .cpp_file = at.file_name(),
             .cpp_line = static_cast<int>(at.line())},
            {*leg.step, Clone(before)}};
  }

  std::optional<Referee> Keep(absl::StatusOr<Referee> referee) {
    if (referee.ok()) return *std::move(referee);
    result_.check.summary = referee.status().message();
    return std::nullopt;
  }

  // Runs the original. Nothing if that settles the matter.
  std::optional<Referee> RefereeOfOriginal(const Module& other, bool may_run_file) {
    // Where the file can stand for the module, Tenon's copy is loaded only to explain a mismatch.
    const std::string& file = options_.source_file;
    const bool file_serves = may_run_file && !file.empty() && HasInterfaceOfFile();
    absl::StatusOr<Referee> referee =
        Referee::Create(*original_, other, executor_, options_, file_serves ? file : "");
    const bool checks_file = !file.empty() && !file_serves;
    if (!referee.ok()) {
      const absl::Status& why = referee.status();
      result_.check.summary = why.message();
      const bool is_refused = !absl::IsFailedPrecondition(why) && !BlamesExecutor(why);
      if (checks_file && is_refused && executor_.LoadFile(file).ok()) {
        BlameImport(result_.check.summary);
      }
      return std::nullopt;
    }
    if (checks_file) {
      // The file may want inputs that the host has removed from the module since.
      const CheckResult bare = referee->JudgeAsItIs(executor_.LoadFile(file));
      if (bare.verdict == Verdict::kDifferent && referee->found_wrong_output()) {
        BlameImport("from Tenon's copy to the file, " + bare.summary);
        return std::nullopt;
      }
    }
    return *std::move(referee);
  }

  bool HasInterfaceOfFile() const {
    const auto as_read = onnx::Load(original_->context(), options_.source_file);
    return as_read.ok() && DiffInterfaces(**as_read, *original_).empty();
  }

  void BlameImport(const std::string& summary) {
    result_.check.verdict = Verdict::kDifferent;
    result_.check.summary = summary;
    Fail({.title = "reading and writing the model changes its results",
          .code = "numeric-mismatch",
          .message = summary,
          .notes = {"this happens before any pass runs, so no pass is at fault"}});
  }

  void Fail(Diagnostic error) {
    start_.Rollback();
    result_.run.outcome = RunOutcome::kPassFailed;
    result_.run.diagnostics.push_back(std::move(error));
  }

  // A rule that fired although it was skipped does not ask MayRewrite, so its pass goes.
  void Skip(Diagnostic mismatch) {
    std::vector<std::string>& skip = run_options_.skip;
    const bool is_registered = RunPasses(module_, Pipeline(), {.skip = {mismatch.rule}}).outcome !=
                               RunOutcome::kBadPipeline;
    const std::string rule =
        is_registered ? mismatch.rule : absl::StrCat(mismatch.pass, "/", mismatch.rule);
    const bool skips_rule = !mismatch.rule.empty() && std::ranges::find(skip, rule) == skip.end();
    skip.push_back(skips_rule ? rule : mismatch.pass);
    mismatch.severity = Severity::kWarning;
    mismatch.notes.push_back(absl::StrCat("the ", skips_rule ? "rule '" : "pass '", skip.back(),
                                          "' is undone, and skipped from here on"));
    skipped_.push_back(std::move(mismatch));
  }

  Module& module_;
  const Pipeline& pipeline_;
  Executor& executor_;
  RunOptions run_options_;
  CheckOptions options_;
  // One yes is final, also if a replay got it.
  bool was_cancelled_ = false;
  // Null if it is invalid, as the input of a repair is.
  std::unique_ptr<Module> original_;
  detail::WholeSavepoint start_;
  std::optional<Referee> referee_;
  RunDigest digest_;
  std::vector<Diagnostic> skipped_;
  CheckedRun result_;
};

}  // namespace

CheckResult CompareModels(const Module& expected, const Module& actual, Executor& executor,
                          const CheckOptions& options) {
  absl::StatusOr<Referee> referee = Referee::Create(expected, actual, executor, options);
  if (!referee.ok()) return {.summary = std::string(referee.status().message())};
  return referee->Judge(actual);
}

CheckedRun RunPassesChecked(Module& module, const Pipeline& pipeline, Executor& executor,
                            const RunOptions& run_options, const CheckOptions& options) {
  return CheckedRunner(module, pipeline, executor, run_options, options).Run();
}

}  // namespace tenon::debug
