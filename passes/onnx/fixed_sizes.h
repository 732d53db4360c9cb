#pragma once

// An exporter writes an input's fixed sizes into the nodes too, so a new shape is not always
// enough.

#include <optional>
#include <span>
#include <vector>

#include "tenon/onnx/interface.h"

namespace tenon::onnx {

// The axes of the inputs whose sizes are numbers. `fixed` below is this, from before a change.
std::vector<InputSize> FixedSizes(const Graph& graph);

// Advice to change the batch instead, if a first axis has another size now.
std::vector<Hint> HintAtBatch(const Graph& graph, std::span<const InputSize> fixed);

// An error, if a size that was fixed may vary now, and a node fits only the old one.
std::optional<Diagnostic> FindSizeThatNodesHold(Graph& graph, std::span<const InputSize> fixed);

}  // namespace tenon::onnx
