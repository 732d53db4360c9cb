#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <string_view>

#include "tenon/ir/trail.h"

namespace tenon {

struct PassEvent;
namespace detail {
class ActivityScope;
class ActivitySubject;
}  // namespace detail

/// Says what a run is doing, so that a host's handler of signals can name a pass that crashes or
/// hangs. It serves one thread, and must outlive the runs.
///
///     void OnCrash(int) {
///       const Activity::Snapshot now = activity.Read();
///       write(STDERR_FILENO, now.pass.data(), now.pass.size());
///       _exit(3);
///     }
class Activity {
 public:
  /// One moment of a run. What it points to is valid until the run goes on.
  struct Snapshot {
    /// Empty outside any pass. A pass that runs others stands for them.
    std::string_view pass;
    /// As in PassEvent and Pass.
    int position = 0;
    int total = 0;
    Caller registered_at;
    /// How many runs of passes have begun, this one included.
    uint64_t passes_begun = 0;
    /// Whether the verifier runs: on the result of `pass`, or if that is empty, on a whole module.
    bool is_verifying = false;
    /// The operator of the node that the verifier is at, or null.
    const OpName* checked = nullptr;
    /// The rule that is matched or applied, or null.
    const RuleTag* rule = nullptr;
    /// It has no line if the pass has made no edit.
    Caller last_edit;
    /// What the run is for, such as a case of a test file. May be empty.
    std::string_view subject;
  };

  /// Takes no lock and allocates nothing. Call it in a handler of signals on the run's thread, or
  /// on one that the run waits for.
  Snapshot Read() const noexcept;
  /// For a watchdog on any thread: 0 outside any pass, and else a number that is new for each run
  /// of a pass and for each verification of its result.
  uint64_t stage() const noexcept { return stage_.load(std::memory_order_acquire); }

  /// From now on, it stands in for RunOptions::activity in all runs of the context that have none.
  void Watch(Context& context);
  /// If set, called as each pass begins, in any of its runs.
  std::function<void(const PassEvent&)> on_pass;

 private:
  friend class detail::ActivityScope;
  friend class detail::ActivitySubject;

  // A copy, since a faulty pass may overwrite the heap.
  class Label {
   public:
    void Set(std::string_view text);
    std::string_view Get() const { return {text_.data(), size_.load(std::memory_order_acquire)}; }

   private:
    std::array<char, 512> text_ = {};
    std::atomic<size_t> size_ = 0;
  };

  detail::Trail trail_;
  Label pass_;
  Label subject_;
  std::atomic<int> position_ = 0;
  std::atomic<int> total_ = 0;
  std::atomic<Caller> registered_at_ = Caller();
  std::atomic<uint64_t> passes_begun_ = 0;
  std::atomic<uint64_t> stage_ = 0;
  std::atomic<bool> is_verifying_ = false;
};

}  // namespace tenon
