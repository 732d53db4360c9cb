#pragma once

// Where a model depends on what ONNX Runtime's inference does not see.

#include <vector>

#include "tenon/ir/module.h"

namespace tenon::onnx {

/// By node id: whether the node hides a shape from the runtime that would change the stack of a
/// Loop with no trip, or lay bare a misfit. A pass must not declare more of such a node's outputs,
/// and the rewriter leaves it alone. Infer the graph's shapes first.
std::vector<bool> MarkNodesThatHideShapes(const Graph& graph);

}  // namespace tenon::onnx
