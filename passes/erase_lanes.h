#pragma once

#include <span>

#include "tenon/ir/control_flow.h"

namespace tenon {

// EraseLane for each of `lanes`, which are in the order of ControlFlow::lanes. It relinks the
// operands that stay once, and not once for each lane.
void EraseLanes(Node& node, std::span<const Lane> lanes, Caller at = Caller::current());

}  // namespace tenon
