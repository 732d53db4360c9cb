#pragma once

#include <span>

#include "tenon/ir/control_flow.h"

namespace tenon {

// EraseLane for each of `lanes`, which are in the order of ControlFlow::lanes. It relinks the
// operands that stay once, and not once for each lane.
void EraseLanes(Node& node, std::span<const Lane> lanes, Caller at = Caller::current());

// The same in linear time, for a caller that holds none of the node's outputs and arguments: those
// that stay may be other Values afterwards.
void CompactLanes(Node& node, std::span<const Lane> lanes, Caller at = Caller::current());

}  // namespace tenon
