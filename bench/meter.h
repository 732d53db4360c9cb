#pragma once

#include <cstdint>
#include <string>

namespace tenon::bench {

// What stretches of this process's work cost, with that of the children that it waits for. Needs
// Linux.
class Meter {
 public:
  Meter();
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter();

  void Start();
  // The fields of a JSON object, for the stretch since Start:
  //   seconds       processor time, in the kernel too
  //   bytes         peak resident memory over that at the meter's making, or else the children's
  //   instructions  outside the kernel; null on a machine without hardware counters
  std::string Read() const;

 private:
  int64_t Instructions() const;

  int counter_;
  int64_t resident_at_first_;
  double seconds_at_start_ = 0;
  int64_t instructions_at_start_ = 0;
};

}  // namespace tenon::bench
