#pragma once

// Two nodes of an operator that stays apart may compute the same thing from different values. If
// those were merged, the two would be equal, and the next tool would merge them too.

#include <vector>

#include "passes/generic/equivalence.h"
#include "tenon/core.h"

namespace tenon {

// By node id: the nodes that must not be merged. They are those that stay apart, the nodes around
// them and those that compute their first operand, and all that tells two of them from each other
// though they compute the same.
std::vector<bool> FindNodesKeptApart(const Graph& graph, NodeHasher& hasher);

}  // namespace tenon
