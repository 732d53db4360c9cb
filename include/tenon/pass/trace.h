#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tenon {

/// A timeline of one thread's work. RunOptions::trace adds the passes to it, and a Span adds any
/// other work.
class Trace {
 public:
  /// Records the time for which it lives. Spans nest as their scopes do.
  class Span {
   public:
    /// Does nothing if `trace` is null.
    Span(Trace* trace, std::string_view name, std::string_view category);
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;
    ~Span();

    /// A number that viewers show with the span.
    void Note(std::string_view name, int64_t value);

   private:
    Trace* trace_;
    size_t index_ = 0;
  };

  /// In Chrome's trace event format, which Perfetto reads too. Times count from the making of the
  /// trace. A span that still lives ends now.
  std::string ToJson() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Event {
    std::string name;
    std::string category;
    Clock::time_point start;
    Clock::time_point end = Clock::time_point::max();
    std::vector<std::pair<std::string, int64_t>> notes;
  };

  Clock::time_point start_ = Clock::now();
  std::vector<Event> events_;
};

}  // namespace tenon
