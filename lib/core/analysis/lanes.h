#pragma once

// Which lane a slot of a node with blocks belongs to.

#include <optional>

#include "tenon/ir/control_flow.h"

namespace tenon::detail {

inline std::optional<ControlFlow> UnderstoodFlow(const Node& node) {
  return node.has_attribute_reference() ? std::nullopt : ControlFlow::Of(node);
}

// The lane of an input or an argument, of which the first `leading` have none.
inline std::optional<Lane> LaneIn(const ControlFlow& flow, size_t index, size_t leading) {
  if (index < leading || index - leading >= flow.num_carried() + flow.num_passed()) return {};
  index -= leading;
  return index < flow.num_carried() ? flow.carried(index) : flow.passed(index - flow.num_carried());
}

// The same for a result or an output.
inline std::optional<Lane> LaneOut(const ControlFlow& flow, size_t index, size_t leading) {
  if (index < leading || index - leading >= flow.num_carried() + flow.num_yielded()) return {};
  index -= leading;
  return index < flow.num_carried() ? flow.carried(index)
                                    : flow.yielded(index - flow.num_carried());
}

}  // namespace tenon::detail
