#include "lib/core/support/parallel.h"

#include <sched.h>

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

namespace tenon {
namespace {

// Less is done by the time that a thread has started.
constexpr int64_t kMinBytesPerThread = int64_t{1} << 20;

}  // namespace

int CountCores() {
#ifdef CPU_COUNT
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
}

void ParallelFor(int threads, int64_t count, int64_t bytes_per_item,
                 absl::FunctionRef<void(int64_t begin, int64_t end)> body) {
  if (count <= 0) return;
  if (threads <= 1) return body(0, count);
  const int64_t min_items = (kMinBytesPerThread - 1) / std::max<int64_t>(bytes_per_item, 1) + 1;
  const int64_t ranges = std::clamp<int64_t>(count / min_items, 1, threads);
  const auto start = [&](int64_t range) {
    return count / ranges * range + std::min(range, count % ranges);
  };
  // A range for which no thread can be had is deferred, and runs here. The futures wait for their
  // threads when an exception destroys them.
  std::vector<std::future<void>> others;
  others.reserve(ranges - 1);
  for (int64_t range = 1; range < ranges; ++range) {
    others.push_back(std::async(std::launch::async | std::launch::deferred, body, start(range),
                                start(range + 1)));
  }
  body(0, start(1));
  for (std::future<void>& other : others) other.get();
}

}  // namespace tenon
