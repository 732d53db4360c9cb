#include "bench/meter.h"

#include <absl/strings/str_format.h>
#include <linux/perf_event.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>

namespace tenon::bench {
namespace {

constexpr int64_t kKiB = 1024;

// Negative if the machine has none.
int OpenInstructionCounter() {
  perf_event_attr event{};
  event.size = sizeof(event);
  event.type = PERF_TYPE_HARDWARE;
  event.config = PERF_COUNT_HW_INSTRUCTIONS;
  event.inherit = event.exclude_kernel = event.exclude_hv = 1;
  return static_cast<int>(syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC));
}

rusage Usage(int whose) {
  rusage usage{};
  getrusage(whose, &usage);
  return usage;
}

double Seconds() {
  double seconds = 0;
  for (const rusage& usage : {Usage(RUSAGE_SELF), Usage(RUSAGE_CHILDREN)}) {
    for (const timeval time : {usage.ru_utime, usage.ru_stime}) {
      seconds += static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
    }
  }
  return seconds;
}

int64_t StatusBytes(std::string_view field) {
  std::ifstream status("/proc/self/status");
  int64_t kib = 0;
  for (std::string word; status >> word;) {
    if (word == field) status >> kib;
  }
  return kib * kKiB;
}

}  // namespace

Meter::Meter() : counter_(OpenInstructionCounter()), resident_at_first_(StatusBytes("VmRSS:")) {}

Meter::~Meter() {
  if (counter_ >= 0) close(counter_);
}

int64_t Meter::Instructions() const {
  int64_t count = 0;
  return counter_ >= 0 && read(counter_, &count, sizeof(count)) == sizeof(count) ? count : 0;
}

void Meter::Start() {
  // Or a small run would reuse the pages that set-up freed, where a large one faults in new ones.
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << "5";  // resets the peak
  instructions_at_start_ = Instructions();
  seconds_at_start_ = Seconds();
}

std::string Meter::Read() const {
  const double seconds = Seconds() - seconds_at_start_;
  const int64_t instructions = Instructions() - instructions_at_start_;
  const int64_t of_children = Usage(RUSAGE_CHILDREN).ru_maxrss * kKiB;
  return absl::StrFormat(R"("seconds": %.6f, "bytes": %d, "instructions": %s)", seconds,
                         of_children > 0 ? of_children : StatusBytes("VmHWM:") - resident_at_first_,
                         instructions > 0 ? std::to_string(instructions) : "null");
}

}  // namespace tenon::bench
