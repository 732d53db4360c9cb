#include "tenon/debug/check.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iterator>

#include "lib/core/ir/whole_savepoint.h"
#include "lib/debug/bisect.h"
#include "lib/debug/isolation.h"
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
        start_(module) {}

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
    result_ = {RunPasses(module_, pipeline_, run_options_),
               {.summary = "the passes did not finish"}};
    if (!result_.run.ok() || (!referee_ && !Prepare())) return false;
    result_.check = referee_->Judge(module_);
    if (result_.check.verdict != Verdict::kDifferent) return false;

    std::optional<Blamed> blamed =
        Bisect(*original_, pipeline_, run_options_, *referee_, result_.check, executor_, options_);
    if ((!blamed || blamed->is_first_pass) && referee_->runs_file() &&
        referee_->StillDiffers(*original_) == true) {
      BlameImport("from the file to the result, " + result_.check.summary);
      return false;
    }
    if (!blamed) {
      result_.check.verdict = Verdict::kNotChecked;
      result_.check.summary = "two runs of the same model differ: " + result_.check.summary;
      return false;
    }
    if (run_options_.on_failure == OnFailure::kSkip) {
      start_.Rollback();
      Skip(std::move(blamed->diagnostic));
      return true;
    }
    Fail(std::move(blamed->diagnostic));
    result_.culprit = std::move(blamed->culprit);
    return false;
  }

  // Runs the original. False if that settles the matter.
  bool Prepare() {
    if (original_ == nullptr) {
      result_.check.summary = "the original model is invalid";
      return false;
    }
    // Where the file can stand for the module, Tenon's copy is loaded only to explain a mismatch.
    const std::string& file = options_.source_file;
    const bool file_serves = !file.empty() && HasInterfaceOfFile();
    absl::StatusOr<Referee> referee =
        Referee::Create(*original_, module_, executor_, options_, file_serves ? file : "");
    const bool checks_file = !file.empty() && !file_serves;
    if (!referee.ok()) {
      const absl::Status& why = referee.status();
      result_.check.summary = why.message();
      const bool is_refused = !absl::IsFailedPrecondition(why) && !BlamesExecutor(why);
      if (checks_file && is_refused && executor_.LoadFile(file).ok()) {
        BlameImport(result_.check.summary);
      }
      return false;
    }
    if (checks_file) {
      // The file may want inputs that the host has removed from the module since.
      const CheckResult bare = referee->JudgeAsItIs(executor_.LoadFile(file));
      if (bare.verdict == Verdict::kDifferent && referee->found_wrong_output()) {
        BlameImport("from Tenon's copy to the file, " + bare.summary);
        return false;
      }
    }
    referee_ = *std::move(referee);
    return true;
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
  const CheckOptions& options_;
  // Null if it is invalid, as the input of a repair is.
  std::unique_ptr<Module> original_;
  detail::WholeSavepoint start_;
  std::optional<Referee> referee_;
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
