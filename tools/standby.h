#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

#include "tools/crash_handler.h"
#include "tools/session.h"

namespace tenon::cli {

// Writes the reproducer of a crash or a hang, which the process that had it cannot be trusted to
// do. It forks a twin that sleeps. If an incident wakes that, the constructor returns a second
// time, in the twin, which then does the same work in silence up to the pass at fault.
class Standby final : public Aftermath {
 public:
  // The twin calls `write` in the place of that pass.
  Standby(Session& session, std::function<void(const PassEvent&)> write);
  Standby(const Standby&) = delete;
  Standby& operator=(const Standby&) = delete;
  // The twin goes no further than this.
  ~Standby() override;

  bool is_twin() const { return twin_ == 0; }
  void Handle(const Incident& incident) override;

 private:
  void SleepUntilNeeded(std::function<void(const PassEvent&)> write);

  Session& session_;
  pid_t twin_ = -1;
  int socket_ = -1;
};

}  // namespace tenon::cli
