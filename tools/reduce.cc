#include "tenon/debug/reduce.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "tenon/debug/scratch_folder.h"
#include "tenon/driver/messages.h"
#include "tenon/ir/clone.h"
#include "tenon/ir/sources.h"
#include "tenon/onnx/onnx.h"
#include "tenon/pass/census.h"
#include "tenon/support/wording.h"
#include "tenon/text/text.h"
#include "tools/assume_flag.h"
#include "tools/check_flags.h"
#include "tools/model_files.h"
#include "tools/pipeline_flags.h"
#include "tools/probe.h"
#include "tools/table.h"

extern char** environ;

namespace tenon::cli {
namespace {

volatile std::sig_atomic_t interrupted = 0;

// The first signal ends the search after the current candidate, and a second ends the process.
void CatchInterrupts() {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

// The path is an argument of the shell and no part of its script, so it stays text.
bool Succeeds(const Session& session, const std::string& command, const std::string& path) {
  const std::string script = command + " \"$1\"";
  const char* const arguments[] = {"sh", "-c", script.c_str(), "sh", path.c_str(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
  }
  pid_t child = 0;
  const int error = posix_spawn(&child, "/bin/sh", &actions, nullptr,
                                const_cast<char* const*>(arguments), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) session.Fail(Exit::kBadInput, absl::StrCat("/bin/sh: ", std::strerror(error)));
  int status = 0;
  return waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

bool IsNamedIn(const Diagnostic& error, const Node& node) {
  const std::string_view name = node.location().name;
  return !name.empty() && absl::StrContains(error.location, absl::StrCat("'", name, "'"));
}

std::string Size(const Module& module) {
  const Census census = TakeCensus(module);
  return absl::StrCat(Plural(census.operators, "operator"), " and ",
                      FormatBytes(census.weight_bytes), " of weights");
}

class ReduceCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.AddFile(FileRole::kInputModel, "IN", input_, "The model, or a reproducer");
    flags.AddFile(FileRole::kOutputModel, "-o,--output OUT", output_,
                  "Holds the smallest model so far, at all times");
    flags.AddFile(
        FileRole::kInput, "--test COMMAND", test_,
        "Instead of a failure of --passes: a shell command that gets a candidate's path as "
        "its last argument, and exits 0 while the candidate is interesting");
    read_.Declare(flags);
    assume_.Declare(flags);
    flags.Group("PASSES");
    pipeline_flags_.Declare(flags);
    flags.Group("CHECKING RESULTS");
    check_.DeclareWithCheck(flags);
  }

  Exit Run(Session& session) override {
    if (output_.empty() || output_ == "-") session.Fail(Exit::kUsage, "-o OUT must name a file");
    if (!test_.empty() && (!pipeline_flags_.passes.empty() || check_.check)) {
      session.Fail(Exit::kUsage, "--test goes with neither --passes nor --check");
    }
    options_ = pipeline_flags_.MakeOptions(session);
    options_.check = check_.check;
    options_.checking = check_.MakeSettings(session);
    Model& model = ReadModel(session, input_, read_);
    onnx::Assume(*model.module, assume_.Parse(session));
    format_ = FormatToWrite(session, model, output_);
    pipeline_flags_.AdoptReproducer(session, model, options_);
    check_options_ = RequireCheckOptions(session, model.module->main(), options_.checking);
    if (auto executor = debug::LoadOnnxRuntime(options_.checking.runtime); executor.ok()) {
      executor_ = *std::move(executor);
    } else if (options_.check) {
      session.Report(MissingRuntime(executor.status()));
      return Exit::kBadInput;
    }
    if (test_.empty()) FindFailure(session, model);

    const debug::ScratchFolder folder;
    const std::string path =
        folder.Path("candidate" + std::filesystem::path(output_).extension().string());
    size_t tried = 0;
    const auto progress = ProgressReporter(session);
    const auto is_interesting = [&](const Module& candidate) {
      progress(absl::StrCat("trying candidate ", ++tried));
      if (test_.empty()) return &candidate == model.module.get() || FailsAlike(session, candidate);
      return Write(candidate, path).ok() && Succeeds(session, test_, path);
    };
    const auto keep = [&](const Module& best) {
      session.Require(Write(best, output_));
      session.Log(absl::StrCat("candidate ", tried, ": ", Size(best), "\n"));
    };
    CatchInterrupts();
    const debug::ReduceOptions options = {
        .executor = executor_.get(),
        .inputs = failing_inputs_ ? debug::InputOptions{.given = {*failing_inputs_}}
                                  : check_options_.inputs,
        .is_suspect = [&](const Node& node) { return IsNamedIn(failure_.error, node); },
        .on_smaller = keep,
        .should_stop = [] { return interrupted != 0; }};
    auto reduced = debug::Reduce(*model.module, is_interesting, options);
    // The search may have strayed to another fault, and then starts again.
    if (std::exchange(skips_bisection_, false) && interrupted == 0 &&
        !FailsAlike(session, **reduced)) {
      reduced = debug::Reduce(*model.module, is_interesting, options);
    }
    if (!reduced.ok()) {
      session.Require(Write(*model.module, path));
      session.Fail(Exit::kBadInput, "the command of --test does not exit 0 on the whole model",
                   "it must exit 0 while the model shows the failure");
    }
    session.Require(Write(**reduced, output_));
    session.Out(absl::StrCat(interrupted != 0 ? "interrupted; " : "", Printable(output_), " has ",
                             Size(**reduced), ", down from ", Size(*model.module), "\n"));
    return Exit::kDone;
  }

 private:
  absl::Status Write(const Module& module, const std::string& path) const {
    if (format_ != FileFormat::kTir) return onnx::Save(module, path, {.format = format_});
    const std::string text = Print(module);
    const absl::Status sources = CheckSources(module);
    return sources.ok() ? WriteFile(path, text) : sources;
  }

  std::optional<Failure> FailureOfPasses(Session& session, const Module& module) const {
    return Probe(session, run_options_.pass_timeout,
                 [&] { return RunPasses(*Clone(module), pipeline_, run_options_); });
  }

  debug::CheckedRun Check(Module& module) const {
    return RunPassesChecked(module, pipeline_, *executor_, run_options_, check_options_);
  }

  void FindFailure(Session& session, const Model& model) {
    // Candidates are judged by the named passes alone, with no conversion before them.
    if (options_.passes.empty()) options_.passes = "default";
    options_.output_format = FileFormat::kTir;
    Plan plan = MakePlan(model, options_);
    session.Require(plan.validation);
    pipeline_ = std::move(plan.passes);
    run_options_ = options_.run;
    run_options_.Lend(options_.fold_budget);
    check_options_.find_first_value = false;
    std::optional<Failure> failure = FailureOfPasses(session, *model.module);
    needs_check_ = !failure && options_.check;
    debug::CheckedRun result;
    if (needs_check_) {
      result = Check(*Clone(*model.module));
      failure = FirstFailure(result.run);
    }
    if (!failure) {
      session.Fail(Exit::kBadInput,
                   "the passes do not fail on this model, so there is nothing to keep",
                   "--check looks for wrong results, and --test for any other failure");
    }
    failure_ = *std::move(failure);
    const Diagnostic& error = failure_.error;
    if (failure_.outcome == RunOutcome::kBadPipeline) session.Fail(Exit::kUsage, error.title);
    session.Report({.severity = Severity::kNote,
                    .title = "keeping this failure: " + error.title,
                    .code = error.code,
                    .message = error.message});
    check_options_.progress = nullptr;
    check_options_.with_optimizer = result.check.needs_optimizer;
    // Comparing the two ends alone would take a declared loss for the fault.
    const auto loses = [](const PassStatistics& pass) { return pass.loss.has_value(); };
    skips_bisection_ = result.culprit && std::ranges::none_of(result.run.statistics, loses);
    if (result.culprit) failing_inputs_ = result.check.inputs;
  }

  bool CulpritActs(const RunResult& run) const {
    return std::ranges::any_of(run.statistics, [&](const PassStatistics& pass) {
      const Diagnostic& error = failure_.error;
      const auto rule = pass.rules.find(error.rule);
      return pass.name == error.pass && pass.edits > 0 &&
             (pass.rules.empty() || error.rule.empty() ||
              (rule != pass.rules.end() && rule->second.rewrites > 0));
    });
  }

  // The candidate is judged as it would be read back from the output.
  bool FailsAlike(Session& session, const Module& candidate) {
    absl::StatusOr<std::unique_ptr<Module>> copy;
    if (format_ == FileFormat::kTir) {
      copy = Clone(candidate);
    } else if (auto bytes = onnx::Serialize(candidate); bytes.ok()) {
      copy = onnx::LoadBytes(session.context(), *std::move(bytes));
    }
    if (!copy.ok()) return false;
    onnx::Assume(**copy, assume_.Parse(session));
    const auto is_alike = [this](const std::optional<Failure>& failure) {
      return failure && failure->signature == failure_.signature;
    };
    // The check runs the passes in this process, so they must be known not to crash.
    if (const auto failure = FailureOfPasses(session, **copy); failure || !needs_check_) {
      return is_alike(failure);
    }
    if (failing_inputs_) {
      // Running the passes is far cheaper than running the model.
      const std::unique_ptr<Module> after = Clone(**copy);
      const RunResult run = RunPasses(*after, pipeline_, run_options_);
      if (!run.ok() || !CulpritActs(run)) return false;
      if (skips_bisection_) {
        const debug::CheckResult result = CompareModels(**copy, *after, *executor_, check_options_);
        return result.verdict == debug::Verdict::kDifferent &&
               result.needs_optimizer == check_options_.with_optimizer;
      }
    }
    return is_alike(FirstFailure(Check(**copy).run));
  }

  std::string input_;
  std::string output_;
  std::string test_;
  ReadFlags read_;
  AssumeFlag assume_;
  PipelineFlags pipeline_flags_;
  CheckFlags check_;

  OptimizeOptions options_;
  FileFormat format_ = FileFormat::kUnknown;
  std::unique_ptr<debug::Executor> executor_;
  debug::CheckOptions check_options_;
  Pipeline pipeline_;
  RunOptions run_options_;
  Failure failure_;
  // The passes alone do not show it.
  bool needs_check_ = false;
  // Set if the failure is that a pass changes the results.
  std::optional<debug::Values> failing_inputs_;
  // Takes any mismatch in which the culprit had a hand for the same failure.
  bool skips_bisection_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeReduce() { return std::make_unique<ReduceCommand>(); }

}  // namespace tenon::cli
