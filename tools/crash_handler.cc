#include "tools/crash_handler.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csetjmp>
#include <tuple>

#include "tools/session.h"

namespace tenon::cli {
namespace {

constexpr int kFaultSignals[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGTRAP};
constexpr int kInterruptSignals[] = {SIGINT, SIGTERM};

// A process has one handler for each signal.
struct Installation {
  std::atomic<const Activity*> activity = nullptr;
  std::atomic<Aftermath*> aftermath = nullptr;
  pthread_t thread = {};
  uintptr_t stack_top = 0;
  int log = STDERR_FILENO;
  std::array<struct sigaction, NSIG> actions_before = {};
  stack_t stack_before = {};

  std::atomic<uint64_t> overdue_stage = 0;
  std::array<char, 32> timeout = {};

  // The thread that is in the handler, and where it goes on if it faults there.
  std::atomic<pid_t> handling_thread = 0;
  sigjmp_buf escape = {};
};

constinit Installation installation;
// The handler of a stack overflow cannot run on that stack.
alignas(16) std::array<char, size_t{256} << 10> signal_stack;

void WriteToLog(const SafeText& text) {
  // A line of progress may be there.
  if (isatty(installation.log) != 0) std::ignore = write(installation.log, "\n", 1);
  std::ignore = write(installation.log, text.view().data(), text.view().size());
}

void AppendSubject(const Activity::Snapshot& now, SafeText& text) {
  if (now.pass.empty()) return text.Append("verifying the model");
  text.Append(now.is_verifying ? "verifying the result of " : "", "pass '",
              SafeText::Name{now.pass}, "' (", now.position, " of ", now.total, ")");
}

void AppendNotes(const Activity::Snapshot& now, SafeText& text) {
  using Name = SafeText::Name;
  if (!now.subject.empty()) text.Append("  note: in ", Name{now.subject}, "\n");
  if (const OpName* op = now.checked; op != nullptr && !op->empty()) {
    text.Append("  note: in a hook or invariant, on a node of '", Name{op->domain()},
                op->domain().empty() ? "" : "::", Name{op->name()}, "'\n");
  }
  if (now.pass.empty()) return text.Append("  note: no pass was running\n");
  if (now.rule != nullptr) {
    text.Append("  note: in the rule '", Name{now.rule->name}, "' of ", now.rule->where, "\n");
  }
  if (now.last_edit.line() != 0) {
    text.Append("  note: the pass's last edit was at ", now.last_edit, "\n");
  } else {
    text.Append("  note: the pass made no edit; it is registered at ", now.registered_at, "\n");
  }
}

// What `work` reads may have been overwritten, and a fault in it ends only that.
template <class Work>
[[gnu::noinline]] void Survive(const Work& work) {
  if (sigsetjmp(installation.escape, 1) == 0) work();
}

// Lets one thread by.
void EnterHandler() {
  const pid_t self = gettid();
  pid_t first = 0;
  if (installation.handling_thread.compare_exchange_strong(first, self)) return;
  if (first == self) siglongjmp(installation.escape, 1);
  for (;;) pause();
}

[[noreturn]] void ReportAndExit(const Incident& incident) {
  EnterHandler();
  Aftermath* const aftermath = installation.aftermath;
  Survive([&] {
    if (aftermath != nullptr && aftermath->replaces_report()) return;
    SafeText text;
    text.Append("error: ");
    AppendTitle(incident, text);
    text.Append(" [", incident.code, "]\n");
    if (!incident.cause.empty()) text.Append("  it ", incident.cause, "\n");
    WriteToLog(text);
    SafeText notes;
    AppendNotes(incident.during, notes);
    std::ignore = write(installation.log, notes.view().data(), notes.view().size());
  });
  if (aftermath != nullptr) Survive([&] { aftermath->Handle(incident); });
  _exit(static_cast<int>(Exit::kPassFailed));
}

bool IsBelowStack(uintptr_t address) {
  // Beyond the limit lies a gap, and a large frame may reach far into it.
  constexpr uintptr_t kGapBytes = uintptr_t{16} << 20;
  rlimit limit = {};
  return getrlimit(RLIMIT_STACK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY &&
         installation.stack_top - address < limit.rlim_cur + kGapBytes;
}

Incident DescribeFault(int signal, const siginfo_t& info) {
  // A member lies a little after its object, or before it.
  constexpr uintptr_t kNearNull = uintptr_t{64} << 10;
  Incident incident = {.during = installation.activity.load()->Read(), .code = "crash"};
  const auto address = reinterpret_cast<uintptr_t>(info.si_addr);
  const bool has_address = signal == SIGSEGV && info.si_code > 0 && info.si_code != SI_KERNEL;
  incident.is_stack_overflow = has_address && IsBelowStack(address);
  if (incident.is_stack_overflow) {
    incident.cause = "overflowed the stack (SIGSEGV)";
  } else if (has_address && address + kNearNull < 2 * kNearNull) {
    incident.cause = "followed a null pointer (SIGSEGV)";
  } else if (signal == SIGSEGV || signal == SIGBUS) {
    incident.cause = signal == SIGSEGV ? "touched memory that it may not (SIGSEGV)"
                                       : "touched memory that is not there (SIGBUS)";
  } else if (signal == SIGABRT) {
    incident.cause = "aborted, as a failed assertion or std::terminate does (SIGABRT)";
  } else if (signal == SIGFPE) {
    incident.cause = "divided an integer by zero, or overflowed in dividing (SIGFPE)";
  } else {
    incident.cause = signal == SIGILL ? "ran into a trap or an illegal instruction (SIGILL)"
                                      : "ran into a trap (SIGTRAP)";
  }
  return incident;
}

void OnFault(int signal, siginfo_t* info, void* /*context*/) {
  const Incident incident = DescribeFault(signal, *info);
  if (!incident.during.pass.empty() || incident.during.is_verifying) ReportAndExit(incident);
  SafeText text;
  text.Append("error: the command crashed outside any pass [crash]\n  it ", incident.cause, "\n");
  WriteToLog(text);
  sigaction(signal, &installation.actions_before[signal], nullptr);
  // A fault comes again by itself.
  if (info->si_code <= 0 || signal == SIGTRAP) std::raise(signal);
}

void OnInterrupt(int signal) {
  // Only the run's own thread can read where it is.
  if (pthread_equal(pthread_self(), installation.thread) == 0) {
    pthread_kill(installation.thread, signal);
    return;
  }
  const Activity::Snapshot now = installation.activity.load()->Read();
  if (!now.pass.empty() && installation.handling_thread == 0) {
    SafeText text;
    text.Append("error: ");
    AppendSubject(now, text);
    text.Append(" was interrupted [interrupted]\n");
    AppendNotes(now, text);
    WriteToLog(text);
  }
  // A shell stops its script only if the command dies of the signal.
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void OnOverdue(int /*signal*/) {
  const Activity& activity = *installation.activity;
  const uint64_t stage = activity.stage();
  if (stage == 0 || stage != installation.overdue_stage || installation.handling_thread != 0)
    return;
  ReportAndExit({.during = activity.Read(), .code = "timeout"});
}

}  // namespace

void AppendTitle(const Incident& incident, SafeText& text) {
  AppendSubject(incident.during, text);
  if (incident.code == "crash") return text.Append(" crashed");
  text.Append(" did not end within ", installation.timeout.data(), " s");
}

CrashHandler::CrashHandler(const Activity& activity) {
  const Activity* none = nullptr;
  is_installed_ = installation.activity.compare_exchange_strong(none, &activity);
  if (!is_installed_) return;
  installation.thread = pthread_self();
  installation.stack_top = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  const stack_t stack = {.ss_sp = signal_stack.data(), .ss_size = signal_stack.size()};
  sigaltstack(&stack, &installation.stack_before);

  struct sigaction action = {};
  action.sa_sigaction = OnFault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  for (const int signal : kFaultSignals) {
    sigaction(signal, &action, &installation.actions_before[signal]);
  }
  action.sa_handler = OnInterrupt;
  action.sa_flags = SA_ONSTACK | SA_RESTART;
  for (const int signal : kInterruptSignals) {
    // One that is ignored, or that the host handles, does not end the command.
    struct sigaction& before = installation.actions_before[signal];
    sigaction(signal, nullptr, &before);
    if (before.sa_handler == SIG_DFL) sigaction(signal, &action, nullptr);
  }
}

CrashHandler::~CrashHandler() {
  if (!is_installed_) return;
  const auto restore = [](int signal) {
    sigaction(signal, &installation.actions_before[signal], nullptr);
  };
  std::ranges::for_each(kFaultSignals, restore);
  std::ranges::for_each(kInterruptSignals, restore);
  sigaltstack(&installation.stack_before, nullptr);
  installation.activity = nullptr;
}

void CrashHandler::SetAftermath(Aftermath* aftermath) const {
  if (is_installed_) installation.aftermath = aftermath;
}

void CrashHandler::Silence() {
  installation.log = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  const int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
  dup2(null, STDOUT_FILENO);
  dup2(null, STDERR_FILENO);
}

Watchdog::Watchdog(const Activity& activity, std::optional<double> seconds) {
  if (!seconds || !(*seconds > 0) || installation.activity != &activity) return;
  installation.timeout = {};
  absl::StrCat(*seconds).copy(installation.timeout.data(), installation.timeout.size() - 1);
  struct sigaction action = {};
  action.sa_handler = OnOverdue;
  action.sa_flags = SA_ONSTACK | SA_RESTART;
  sigaction(SIGALRM, &action, &before_);
  thread_ = std::thread([this, &activity, limit = *seconds] { Watch(activity, limit); });
}

Watchdog::~Watchdog() {
  if (!thread_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    is_done_ = true;
  }
  wake_.notify_one();
  thread_.join();
  sigaction(SIGALRM, &before_, nullptr);
}

void Watchdog::Watch(const Activity& activity, double seconds) {
  // The library gets the first chance, since it can undo the pass and go on without it.
  constexpr double kGraceSeconds = 0.25;
  // Ticks are counted in the place of a clock, which would go on during Ctrl-Z.
  constexpr std::chrono::duration<double> kTick(0.025);
  uint64_t stage = 0;
  double waited = 0;
  std::unique_lock lock(mutex_);
  while (!wake_.wait_for(lock, kTick, [this] { return is_done_; })) {
    const uint64_t earlier = std::exchange(stage, activity.stage());
    waited = stage != 0 && stage == earlier ? waited + kTick.count() : 0;
    if (waited <= seconds + kGraceSeconds) continue;
    waited = 0;
    installation.overdue_stage = stage;
    pthread_kill(installation.thread, SIGALRM);
  }
}

}  // namespace tenon::cli
