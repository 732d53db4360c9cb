#pragma once

#include <optional>
#include <span>

#include "tenon/onnx/interface.h"
#include "tenon/verify/checker.h"

namespace tenon::onnx::batch {

// Gives the graph the batch `size`. `inputs` hold the axes of the old one, and its size. If the
// samples cannot be followed, it says where, and leaves the graph half done.
std::optional<Violation> ChangeBatch(Graph& graph, std::span<const InputSize> inputs, Dim size);

}  // namespace tenon::onnx::batch
