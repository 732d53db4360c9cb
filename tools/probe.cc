#include "tools/probe.h"

#include <absl/strings/str_cat.h>
#include <execinfo.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "tools/crash_handler.h"

namespace tenon::cli {
namespace {

// What the child leaves for its parent.
struct Testimony {
  bool has_ended = false;
  RunOutcome outcome = RunOutcome::kPassFailed;
  SafeText signature;
  SafeText title;
  SafeText code;
  SafeText message;
  SafeText location;
};

class CrashWitness final : public Aftermath {
 public:
  // The first call of backtrace loads a library, which a handler must not.
  explicit CrashWitness(Testimony& testimony)
      : testimony_(testimony), outer_frames_(backtrace(frames_.data(), kMostFrames)) {}

  bool replaces_report() const override { return true; }

  void Handle(const Incident& incident) override {
    const Activity::Snapshot& now = incident.during;
    testimony_.has_ended = true;
    AppendTitle(incident, testimony_.title);
    testimony_.code.Append(incident.code);
    SafeText& signature = testimony_.signature;
    signature.Append(incident.code, " ", now.pass);
    if (incident.code != "crash") return;
    testimony_.message.Append("it ", incident.cause);
    signature.Append(now.is_verifying ? " verifying " : " ", incident.cause, " ",
                     now.rule != nullptr ? now.rule->name : "");
    // Two crashes of one pass differ in the code that led to them. All children have it at the same
    // addresses. Where a stack runs out is chance.
    if (incident.is_stack_overflow) return;
    constexpr int kTellingFrames = 12;
    const int own_frames = backtrace(frames_.data(), kMostFrames) - outer_frames_;
    for (int i = 0; i < std::min(own_frames, kTellingFrames); ++i) {
      signature.Append(" ", reinterpret_cast<uintptr_t>(frames_[i]));
    }
  }

 private:
  static constexpr int kMostFrames = 256;

  Testimony& testimony_;
  std::array<void*, kMostFrames> frames_ = {};
  int outer_frames_;
};

[[noreturn]] void Testify(Session& session, std::optional<double> pass_timeout,
                          const std::function<RunResult()>& run, Testimony& testimony) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  CrashHandler::Silence();
  CrashWitness witness(testimony);
  session.crash_handler().SetAftermath(&witness);
  try {
    const Watchdog watchdog(session.activity(), pass_timeout);
    if (const std::optional<Failure> failure = FirstFailure(run())) {
      testimony.outcome = failure->outcome;
      testimony.signature.Append(failure->signature);
      testimony.title.Append(failure->error.title);
      testimony.code.Append(failure->error.code);
      testimony.message.Append(failure->error.message);
      testimony.location.Append(failure->error.location);
    }
    testimony.has_ended = true;
    _exit(0);
  } catch (...) {
    _exit(1);
  }
}

}  // namespace

std::optional<Failure> FirstFailure(const RunResult& run) {
  const auto error = std::ranges::find(run.diagnostics, Severity::kError, &Diagnostic::severity);
  if (error == run.diagnostics.end()) return std::nullopt;
  std::string signature = absl::StrCat(error->code, " ", error->pass);
  // Where a pass is when its time is up is chance.
  if (error->code != "timeout") {
    absl::StrAppend(&signature, " ", error->rule, " ", error->cpp_file, ":", error->cpp_line);
  }
  return Failure{*error, run.outcome, std::move(signature)};
}

std::optional<Failure> Probe(Session& session, std::optional<double> pass_timeout,
                             const std::function<RunResult()>& run) {
  void* const memory =
      mmap(nullptr, sizeof(Testimony), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  const auto unmap = [](Testimony* mapped) { munmap(mapped, sizeof(Testimony)); };
  const std::unique_ptr<Testimony, decltype(unmap)> testimony(new (memory) Testimony, unmap);
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) Testify(session, pass_timeout, run, *testimony);
  if (child < 0) {
    session.Fail(Exit::kBadInput,
                 absl::StrCat("the passes get no process: ", std::strerror(errno)));
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (!testimony->has_ended) {
    const std::string how = WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                                : absl::StrCat("exit ", WEXITSTATUS(status));
    return Failure{
        .error = {.title = "the process of the passes ended", .code = "crash", .message = how},
        .signature = how};
  }
  if (testimony->signature.view().empty()) return std::nullopt;
  return Failure{{.title = std::string(testimony->title.view()),
                  .code = std::string(testimony->code.view()),
                  .message = std::string(testimony->message.view()),
                  .location = std::string(testimony->location.view())},
                 testimony->outcome,
                 std::string(testimony->signature.view())};
}

}  // namespace tenon::cli
