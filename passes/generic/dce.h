#pragma once

#include <cstddef>
#include <cstdint>

#include "tenon/ir/module.h"

namespace tenon {

// What EraseDeadCode took away. A node counts once, whatever is nested in it.
struct DeadCode {
  int64_t nodes = 0;
  int64_t lanes = 0;
};

// Erases all that neither a result nor an effect depends on: the pass `dce`, for one graph.
DeadCode EraseDeadCode(Graph& graph);

// Erases the functions that the main graph does not reach, and returns how many there were.
size_t EraseUnusedFunctions(Module& module, Caller at = Caller::current());

}  // namespace tenon
