#pragma once

#include "tenon/ir/node.h"

namespace tenon::onnx {

// Whether the node is a Conv, a MatMul or the like whose every output sums several rounded terms.
// A layer with weights such as 1, 3 or 0.25 may be counting, which is exact in any order, and so
// may one whose weights are not known.
bool IsNoisyLayer(const Node& node);

}  // namespace tenon::onnx
