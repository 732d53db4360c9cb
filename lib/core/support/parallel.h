#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>

#include "lib/core/support/simd.h"

namespace tenon {

// What a kernel on a large tensor may use. Its result does not depend on either.
struct Processor {
  int threads = 1;
  InstructionSet instructions = BestInstructionSet();
};

// The cores that this process may run on.
int CountCores();

// Calls `body(begin, end)` on ranges that divide [0, count), each on a thread of its own, and waits
// for them. It takes only as many of `threads` as the bytes are worth, and none outlives the call.
// If several ranges throw, the first one's exception is passed on, as in a plain loop.
void ParallelFor(int threads, int64_t count, int64_t bytes_per_item,
                 absl::FunctionRef<void(int64_t begin, int64_t end)> body);

}  // namespace tenon
