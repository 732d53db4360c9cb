#pragma once

// A forked process that works for this one, and whose crash or hang this one survives.

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <functional>
#include <memory>

#include "lib/debug/channel.h"

namespace tenon::debug {

class Worker {
 public:
  struct Limits {
    double seconds = 0;
    // Of resident memory. 0 is no limit.
    int64_t bytes = 0;
  };

  // The child runs `serve`. It has none of the host's files or signal handlers, and it ends when
  // this object or this process does.
  static absl::StatusOr<std::unique_ptr<Worker>> Start(const std::function<void(Channel&)>& serve);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // Runs one exchange with the child. After an error the child is gone. The code is kAborted if it
  // crashed, kResourceExhausted if it was killed, kDeadlineExceeded if it passed the limit on time,
  // and kOutOfRange if it passed that on memory. The message continues "ONNX Runtime ".
  absl::Status Talk(const Limits& limits, const std::function<void(Channel&)>& exchange);
  // 0 where the system does not tell.
  int64_t ResidentBytes() const;

 private:
  explicit Worker(int socket) : channel_(socket) {}
  // Kills the child if it lives, and says how it ended.
  absl::Status End();

  pid_t child_ = 0;
  Channel channel_;
};

}  // namespace tenon::debug
