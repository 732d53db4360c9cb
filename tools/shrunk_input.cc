#include "tenon/driver/shrunk_input.h"

#include <absl/strings/str_cat.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <fstream>
#include <mutex>
#include <sstream>
#include <string>
#include <tuple>
#include <vector>

#include "tools/session.h"

namespace tenon {
namespace {

// Calls may run on several threads at once, and a process has one handler.
struct HandledRuns {
  std::mutex mutex;
  std::vector<const RunFiles*> files;
  std::vector<const std::function<bool(const std::string&)>*> commands;
  struct sigaction before = {};
};

HandledRuns& Handled() {
  static HandledRuns runs;
  return runs;
}

struct Mapping {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  std::string permissions;
  // Empty if it is of no file.
  std::string path;
};

Mapping MappingAt(const void* address) {
  const auto place = reinterpret_cast<uintptr_t>(address);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    Mapping mapping;
    char dash = 0;
    std::istringstream(line) >> std::hex >> mapping.begin >> dash >> mapping.end >>
        mapping.permissions;
    if (place < mapping.begin || place >= mapping.end) continue;
    mapping.path = line.substr(std::min(line.find('/'), line.size()));
    return mapping;
  }
  return {};
}

[[noreturn]] void ExitNaming(const std::string& path) {
  const std::string text =
      Format({.title = absl::StrCat(path.empty() ? "a mapped file" : path,
                                    ": the input changed while it was being read"),
              .code = "input-changed",
              .message = "it was cut short, or its disk failed"});
  std::ignore = write(STDERR_FILENO, text.data(), text.size());
  _exit(static_cast<int>(cli::Exit::kBadInput));
}

// Whether the read can be tried again.
bool ReplaceByZeros(const Mapping& mapping, const HandledRuns& runs) {
  // An InputFile maps it privately, and Python makes the pages under its arrays writable.
  const bool is_writable = mapping.permissions == "rw-p";
  if (!is_writable && mapping.permissions != "r--p") return false;
  // Another thread of the run was first.
  if (mapping.path.empty()) return true;
  const auto has_changed = [&](const RunFiles* files) {
    return files != nullptr && files->HasChanged(mapping.path);
  };
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the system told this address
  void* const begin = reinterpret_cast<void*>(mapping.begin);
  return std::ranges::any_of(runs.files, has_changed) &&
         mmap(begin, mapping.end - mapping.begin, PROT_READ | (is_writable ? PROT_WRITE : 0),
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == begin;
}

// The signal comes of this thread's own read of a file, and so never from inside the allocator.
void OnBusError(int signal, siginfo_t* info, void* /*context*/) {
  HandledRuns& runs = Handled();
  const std::scoped_lock lock(runs.mutex);
  if (info->si_code == BUS_ADRERR) {
    const Mapping mapping = MappingAt(info->si_addr);
    for (const auto* is_input : runs.commands) {
      if (!*is_input || (*is_input)(mapping.path)) ExitNaming(mapping.path);
    }
    if (ReplaceByZeros(mapping, runs)) return;
  }
  sigaction(signal, &runs.before, nullptr);
  // A fault comes again by itself.
  if (info->si_code <= 0) std::raise(signal);
}

void HandleRun(const RunFiles* files, const std::function<bool(const std::string&)>& is_input) {
  HandledRuns& runs = Handled();
  const std::scoped_lock lock(runs.mutex);
  runs.files.push_back(files);
  if (files == nullptr) runs.commands.push_back(&is_input);
  if (runs.files.size() > 1) return;
  struct sigaction action = {};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &runs.before);
}

}  // namespace

ShrunkInputHandler::ShrunkInputHandler(std::function<bool(const std::string&)> is_input)
    : is_input_(std::move(is_input)) {
  HandleRun(nullptr, is_input_);
}
ShrunkInputHandler::ShrunkInputHandler(const RunFiles& files) : files_(&files) {
  HandleRun(files_, is_input_);
}

ShrunkInputHandler::~ShrunkInputHandler() {
  HandledRuns& runs = Handled();
  const std::scoped_lock lock(runs.mutex);
  runs.files.erase(std::ranges::find(runs.files, files_));
  std::erase(runs.commands, &is_input_);
  if (runs.files.empty()) sigaction(SIGBUS, &runs.before, nullptr);
}

}  // namespace tenon
