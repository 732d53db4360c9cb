#pragma once

#include "tenon/ir/node.h"

namespace tenon::onnx {

// Whether the node is proved to run on all operands of their types.
bool CannotFail(const Node& node);

}  // namespace tenon::onnx
