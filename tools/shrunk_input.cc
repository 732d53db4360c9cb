#include "tools/shrunk_input.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>
#include <tuple>

#include "lib/support/file_watch.h"
#include "tools/session.h"

namespace tenon::cli {
namespace {

std::string FileMappedAt(const void* address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t begin = 0;
    uintptr_t end = 0;
    char dash = 0;
    std::istringstream(line) >> std::hex >> begin >> dash >> end;
    const auto place = reinterpret_cast<uintptr_t>(address);
    const size_t path = line.find('/');
    if (begin <= place && place < end && path != std::string::npos) return line.substr(path);
  }
  return "a mapped file";
}

// The signal comes of this thread's own read of a file, and so never from inside the allocator.
void OnBusError(int signal, siginfo_t* info, void* /*context*/) {
  if (info->si_code != BUS_ADRERR) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
    return;
  }
  static std::atomic_flag is_exiting;
  while (is_exiting.test_and_set()) pause();
  const std::string text =
      Format({.title = absl::StrCat(FileMappedAt(info->si_addr), detail::kInputChanged),
              .code = "input-changed",
              .message = "it was cut short, or its disk failed"});
  std::ignore = write(STDERR_FILENO, text.data(), text.size());
  _exit(static_cast<int>(Exit::kBadInput));
}

}  // namespace

ShrunkInputHandler::ShrunkInputHandler() {
  struct sigaction action = {};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &before_);
}

ShrunkInputHandler::~ShrunkInputHandler() { sigaction(SIGBUS, &before_, nullptr); }

}  // namespace tenon::cli
