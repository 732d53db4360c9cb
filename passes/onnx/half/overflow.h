#pragma once

// Which activations are not shown to fit float16, by a bound or by a run.

#include <vector>

#include "tenon/onnx/peaks.h"

namespace tenon::onnx::half {

// By value id. It says nothing of constants.
std::vector<bool> FindOverflows(const Graph& graph, const Peaks& peaks);

}  // namespace tenon::onnx::half
