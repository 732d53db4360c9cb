#pragma once

// Names the pass that crashes, hangs or is interrupted. The process may be in any state by then, so
// all that runs in a handler takes no lock and no memory from the heap.

#include <condition_variable>
#include <csignal>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>

#include "tenon/pass/activity.h"
#include "tools/safe_text.h"

namespace tenon::cli {

// A crash or a hang that is the fault of a pass or a hook.
struct Incident {
  Activity::Snapshot during;
  // "crash" or "timeout".
  std::string_view code;
  // "followed a null pointer (SIGSEGV)". Empty for a timeout.
  std::string_view cause;
  bool is_stack_overflow = false;
};

// "pass 'dce' (2 of 5) crashed".
void AppendTitle(const Incident& incident, SafeText& text);

// What is done about an incident before the process exits with 3.
class Aftermath {
 public:
  virtual ~Aftermath() = default;
  // Runs in the handler.
  virtual void Handle(const Incident& incident) = 0;
  virtual bool replaces_report() const { return false; }
};

// While it lives, the handlers are installed. Only the first of a process does anything.
class CrashHandler {
 public:
  explicit CrashHandler(const Activity& activity);
  CrashHandler(const CrashHandler&) = delete;
  CrashHandler& operator=(const CrashHandler&) = delete;
  ~CrashHandler();

  // May be null.
  void SetAftermath(Aftermath* aftermath) const;
  // For a forked child: sends what it prints nowhere. Only an interrupt is still reported.
  static void Silence();

 private:
  bool is_installed_;
};

// While it lives, a pass that outlasts `seconds`, and gives the library no chance to stop it, is an
// incident. Without `seconds` it does nothing.
class Watchdog {
 public:
  Watchdog(const Activity& activity, std::optional<double> seconds);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

 private:
  void Watch(const Activity& activity, double seconds);

  struct sigaction before_ = {};
  std::mutex mutex_;
  std::condition_variable wake_;
  bool is_done_ = false;
  std::thread thread_;
};

}  // namespace tenon::cli
