#include "tools/standby.h"

#include <absl/strings/str_cat.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <tuple>

namespace tenon::cli {
namespace {

// False if the other side has gone.
bool ReceiveNumber(int socket, uint64_t& number) {
  ssize_t count = 0;
  do {
    count = recv(socket, &number, sizeof number, MSG_WAITALL);
  } while (count < 0 && errno == EINTR);
  return count == sizeof number;
}

void SendNumber(int socket, uint64_t number) { send(socket, &number, sizeof number, MSG_NOSIGNAL); }

// The twin has nothing to add to what the first process has said.
struct NoReport final : Aftermath {
  void Handle(const Incident& /*incident*/) override {}
  bool replaces_report() const override { return true; }
};

}  // namespace

Standby::Standby(Session& session, std::function<void(const PassEvent&)> write)
    : session_(session) {
  int sockets[2] = {-1, -1};
  std::fflush(nullptr);
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0) twin_ = fork();
  if (twin_ < 0) {
    session.Fail(Exit::kBadInput,
                 absl::StrCat("--reproducer needs a second process: ", std::strerror(errno)));
  }
  socket_ = sockets[is_twin() ? 1 : 0];
  close(sockets[is_twin() ? 0 : 1]);
  if (is_twin()) {
    SleepUntilNeeded(std::move(write));
  } else {
    session.crash_handler().SetAftermath(this);
  }
}

void Standby::SleepUntilNeeded(std::function<void(const PassEvent&)> write) {
  uint64_t faulty = 0;
  if (!ReceiveNumber(socket_, faulty)) _exit(0);
  static NoReport no_report;
  session_.crash_handler().SetAftermath(&no_report);
  const int out = dup(STDOUT_FILENO);
  const int log = dup(STDERR_FILENO);
  CrashHandler::Silence();
  session_.activity().on_pass = [=, this, write = std::move(write)](const PassEvent& event) {
    if (session_.activity().Read().passes_begun != faulty) return;
    std::fflush(nullptr);
    dup2(out, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    try {
      write(event);
    } catch (...) {
      _exit(1);
    }
    SendNumber(socket_, faulty);
    _exit(0);
  };
}

Standby::~Standby() {
  if (is_twin()) _exit(1);
  session_.crash_handler().SetAftermath(nullptr);
  shutdown(socket_, SHUT_RDWR);
  close(socket_);
  while (waitpid(twin_, nullptr, 0) < 0 && errno == EINTR) continue;
}

void Standby::Handle(const Incident& incident) {
  uint64_t faulty = incident.during.passes_begun;
  if (!incident.during.pass.empty()) {
    SendNumber(socket_, faulty);
    if (ReceiveNumber(socket_, faulty)) return;
  }
  constexpr std::string_view kNote = "note: no reproducer was written\n";
  std::ignore = ::write(STDERR_FILENO, kNote.data(), kNote.size());
}

}  // namespace tenon::cli
