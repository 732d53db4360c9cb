#include "lib/debug/worker.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

namespace tenon::debug {
namespace {

// How often a waiting parent looks at the limits.
constexpr timeval kTick = {.tv_sec = 0, .tv_usec = 50'000};

// The host's handlers are not for the child. A fault must end it. Any other signal that the host
// catches, such as an interrupt from the terminal, is the host's to act on.
void DropSignalHandlers() {
  constexpr int kFaults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS};
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action = {};
    if (sigaction(number, nullptr, &action) != 0 || action.sa_handler == SIG_DFL) continue;
    std::signal(number, std::ranges::count(kFaults, number) != 0 ? SIG_DFL : SIG_IGN);
  }
}

// A file that stayed open here would keep the host's pipes from ending. Returns the socket's
// number.
int DropFilesBut(int socket) {
  const int kept = fcntl(socket, F_DUPFD, STDERR_FILENO + 1);
  const int null = open("/dev/null", O_RDWR);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(null, stream);
  std::vector<int> files;
  std::error_code no_proc;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", no_proc)) {
    if (int file = 0; absl::SimpleAtoi(entry.path().filename().native(), &file)) {
      files.push_back(file);
    }
  }
  for (const int file : files) {
    if (file > STDERR_FILENO && file != kept) close(file);
  }
  return kept;
}

[[noreturn]] void BecomeWorker(int socket, const std::function<void(Channel&)>& serve) {
  try {
    DropSignalHandlers();
    socket = DropFilesBut(socket);
    const rlimit no_core = {};
    setrlimit(RLIMIT_CORE, &no_core);
    // If memory runs out, the kernel should take this process and not the host.
    std::ofstream("/proc/self/oom_score_adj") << 1000;
    // PR_SET_PDEATHSIG would fire when the thread that forked ends, though the host goes on.
    std::thread([socket] {
      pollfd hang_up = {.fd = socket};
      while (poll(&hang_up, 1, -1) < 0) continue;
      _exit(0);
    }).detach();
    Channel channel(socket);
    serve(channel);
  } catch (...) {
    _exit(1);
  }
  _exit(0);
}

absl::Status NoProcess() {
  return absl::ResourceExhaustedError(absl::StrCat("gets no process: ", std::strerror(errno)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Worker>> Worker::Start(const std::function<void(Channel&)>& serve) {
  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0) return NoProcess();
  std::unique_ptr<Worker> worker(new Worker(sockets[0]));
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(sockets[0], SOL_SOCKET, option, &kTick, sizeof kTick);
  }
  worker->child_ = fork();
  if (worker->child_ == 0) {
    close(sockets[0]);
    BecomeWorker(sockets[1], serve);
  }
  absl::Status status = worker->child_ < 0 ? NoProcess() : absl::OkStatus();
  close(sockets[1]);
  if (!status.ok()) return status;
  return worker;
}

Worker::~Worker() { End().IgnoreError(); }

absl::Status Worker::End() {
  if (child_ <= 0) return absl::OkStatus();
  const pid_t child = std::exchange(child_, 0);
  int status = 0;
  // A host that reaps every child may have taken this one, whose number is then not ours.
  if (waitpid(child, &status, WNOHANG) == 0) {
    kill(child, SIGKILL);
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  }
  if (!WIFSIGNALED(status)) return absl::AbortedError("crashed");
  if (WTERMSIG(status) == SIGKILL) {
    return absl::ResourceExhaustedError("was killed, perhaps for lack of memory");
  }
  return absl::AbortedError(absl::StrCat("crashed (", strsignal(WTERMSIG(status)), ")"));
}

int64_t Worker::ResidentBytes() const {
  int64_t mapped = 0;
  int64_t resident = 0;
  std::ifstream(absl::StrCat("/proc/", child_, "/statm")) >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

absl::Status Worker::Talk(const Limits& limits, const std::function<void(Channel&)>& exchange) {
  using Clock = std::chrono::steady_clock;
  struct PastLimit {
    absl::Status status;
  };
  double waited = 0;
  channel_.on_wait = [&, last = Clock::now()]() mutable {
    const std::chrono::duration<double> gap = Clock::now() - last;
    last = Clock::now();
    // A longer gap means that both were suspended, as by Ctrl-Z.
    waited += std::min(gap.count(), 1.0);
    if (waited > limits.seconds) {
      throw PastLimit{absl::DeadlineExceededError(
          absl::StrCat("seems to hang, and was stopped after ", limits.seconds, " s"))};
    }
    if (limits.bytes > 0 && ResidentBytes() > limits.bytes) {
      throw PastLimit{absl::OutOfRangeError(
          absl::StrCat("takes ever more memory, and was stopped at ", limits.bytes >> 20, " MiB"))};
    }
  };
  try {
    exchange(channel_);
    return absl::OkStatus();
  } catch (const PastLimit& past) {
    End().IgnoreError();
    return past.status;
  } catch (const Channel::Closed&) {
    return End();
  } catch (const std::exception& error) {
    End().IgnoreError();
    return absl::ResourceExhaustedError(
        absl::StrCat("gave an answer that cannot be read: ", error.what()));
  }
}

}  // namespace tenon::debug
