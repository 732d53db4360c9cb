#pragma once

#include <cstdint>

#include "tenon/ir/node.h"

namespace tenon::onnx::opsets {

// Whether a node of the default domain, left as it is, computes the same at another opset.
bool MeansTheSameAt(const Node& node, int64_t opset);

}  // namespace tenon::onnx::opsets
