#pragma once

#include <string>

#include "tenon/ir/node.h"

namespace tenon::debug {

// An <svg> of the nodes around `fault`, which may be a boundary, in a graph that may be broken.
// `culprit` is the node whose edit caused it, or null.
std::string DrawNeighbourhood(const Node& fault, const Node* culprit);

}  // namespace tenon::debug
