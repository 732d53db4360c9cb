#pragma once

#include "lib/onnx/kernels/call.h"
#include "tenon/ir/node.h"

namespace tenon::onnx::kernels {

// Evaluates a node that has no kernel by running other nodes: those in its blocks if it is If, Loop
// or Scan, and otherwise those of its definition as a function. Returns how a runtime's results
// may deviate.
Deviation RunCompound(const Node& node, Call& call);

}  // namespace tenon::onnx::kernels
