#include "tenon/debug/explore.h"
#include "tenon/driver/messages.h"
#include "tenon/testing/pass_test.h"
#include "tools/command.h"
#include "tools/pipeline_flags.h"

namespace tenon::cli {
namespace {

class Test final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.AddFile(FileRole::kInput, "PATH", paths_, "Test files, or folders to search for them");
    flags.Add("--update", options_.update,
              "Write each actual result into the file as its expectation");
    flags.Add("--case TEXT", options_.only, "Run only the cases whose names contain the text");
    flags.Add("--explain RULE", options_.explain,
              "Say for each case why a rule did not fire where it came nearest");
    DeclarePassTimeout(flags, pass_timeout_);
    flags.Group("EXPLORING");
    flags.Add("--explore", explore_,
              "Vary the cases in which a rule or pass fires, and compare the results before and "
              "after under ONNX Runtime");
    flags.Add("--seconds X", seconds_, "Stop after this long; 20 by default, unless --variants");
    flags.Add("--variants N", variants_, "Stop after this many variants of each case");
    flags.Add("--seed N", seed_, "The seed of the variants and their inputs");
    flags.Add("--rtol X", tolerance_.relative, "Allow every rewrite this relative error");
    flags.Add("--atol X", tolerance_.absolute, "Allow every rewrite this absolute error");
    flags.AddFile(FileRole::kInput, "--runtime FILE", runtime_, "ONNX Runtime's shared library");
  }

  Exit Run(Session& session) override {
    if (!(pass_timeout_.value_or(1) > 0)) {
      session.Fail(Exit::kUsage, "--pass-timeout takes a number of seconds above 0");
    }
    const Watchdog watchdog(session.activity(), pass_timeout_);
    if (explore_) return Explore(session);
    if (seconds_ || variants_ || seed_ || has_tolerance() || !runtime_.empty()) {
      session.Fail(Exit::kUsage,
                   "--seconds, --variants, --seed, --rtol, --atol and --runtime need --explore");
    }
    options_.explain = SplitNames(options_.explain);
    options_.log = [&session](std::string_view text) { session.Out(text); };
    const absl::Status status = RunPassTestFiles(session.context(), paths_, options_);
    if (absl::IsAborted(status)) return Exit::kBadInput;
    session.Require(status);
    return Exit::kDone;
  }

 private:
  bool has_tolerance() const { return tolerance_.relative || tolerance_.absolute; }

  Exit Explore(Session& session) const {
    if (options_.update) session.Fail(Exit::kUsage, "--update does not go with --explore");
    if (pass_timeout_) session.Fail(Exit::kUsage, "--pass-timeout does not go with --explore");
    if (!options_.explain.empty()) {
      session.Fail(Exit::kUsage, "--explain does not go with --explore");
    }
    debug::ExploreOptions options = {.seed = static_cast<uint64_t>(seed_.value_or(0)),
                                     .variants = variants_};
    if (seconds_ || variants_) options.seconds = seconds_;
    if (has_tolerance()) options.tolerance = tolerance_;
    options.on_finding = [&session](const debug::Finding& finding) {
      session.Out(ToString(finding));
    };
    const auto cases = session.Require(ReadPassTestFiles(paths_, options_.only));
    // Variants are tiny, so one that runs for this long has an endless loop.
    constexpr double kTimeoutSeconds = 3;
    const auto runtime = debug::LoadOnnxRuntime(
        {.library = runtime_, .timeout_seconds = kTimeoutSeconds, .reuse_after_refusal = true});
    if (!runtime.ok()) {
      session.Report(MissingRuntime(runtime.status()));
      return Exit::kBadInput;
    }
    auto result = debug::Explore(session.context(), cases, **runtime, options);
    const Exit otherwise = absl::IsOutOfRange(result.status()) ? Exit::kUsage : Exit::kBadInput;
    const debug::Exploration exploration = session.Require(std::move(result), otherwise);
    session.Out(Summarize(exploration));
    return exploration.findings.empty() ? Exit::kDone : Exit::kBadInput;
  }

  std::vector<std::string> paths_;
  PassTestOptions options_;
  std::optional<double> pass_timeout_;
  bool explore_ = false;
  std::optional<double> seconds_;
  std::optional<int64_t> variants_;
  std::optional<int64_t> seed_;
  debug::Tolerance tolerance_;
  std::string runtime_;
};

}  // namespace

std::unique_ptr<Command> MakeTest() { return std::make_unique<Test>(); }

}  // namespace tenon::cli
