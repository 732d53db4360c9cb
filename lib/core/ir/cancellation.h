#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "tenon/support/error.h"

namespace tenon::detail {

// Lets a host stop a running pass: edits and walks take a step, and every so many steps it is
// asked.
class Cancellation {
 public:
  // While it lives, `is_cancelled` is asked. An empty one leaves that of an outer run in place.
  class Scope {
   public:
    Scope(Cancellation& cancellation, const std::function<bool()>& is_cancelled)
        : cancellation_(cancellation), outer_(cancellation.is_cancelled_) {
      if (is_cancelled) cancellation.is_cancelled_ = &is_cancelled;
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      cancellation_.is_cancelled_ = outer_;
      if (outer_ == nullptr) cancellation_.was_cancelled_ = false;
    }

   private:
    Cancellation& cancellation_;
    const std::function<bool()>* outer_;
  };

  void Step() {
    if (--steps_left_ == 0) [[unlikely]] {
      Check();
    }
  }
  [[gnu::noinline]] void Check() {
    steps_left_ = kStepsBetweenChecks;
    if (Ask()) throw Cancelled();
  }
  // One yes is final, whoever catches the exception.
  bool Ask() {
    was_cancelled_ = was_cancelled_ || (is_cancelled_ != nullptr && (*is_cancelled_)());
    return was_cancelled_;
  }

 private:
  static constexpr uint32_t kStepsBetweenChecks = 64;

  const std::function<bool()>* is_cancelled_ = nullptr;
  uint32_t steps_left_ = kStepsBetweenChecks;
  bool was_cancelled_ = false;
};

}  // namespace tenon::detail
