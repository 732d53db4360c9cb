#pragma once

#include <memory>

#include "tenon/debug/executor.h"

namespace tenon::driver {

// What `after` must compute if it is `before` with another batch: `program`, which runs `before`,
// on one old batch after another.
std::unique_ptr<debug::Program> InOldBatches(std::unique_ptr<debug::Program> program,
                                             const Graph& before, const Graph& after);

}  // namespace tenon::driver
