#pragma once

// The operators that quantize and dequantize: ONNX's, and those that ONNX Runtime's quantizer
// writes for the element types that the model's opset lacks.

#include <optional>

#include "tenon/onnx/descriptions.h"

namespace tenon::onnx {

// Nothing unless it is one of ONNX Runtime's.
std::optional<OpDef> RuntimeQuantizerDef(const OpName& op, int64_t version);

}  // namespace tenon::onnx
