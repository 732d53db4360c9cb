#pragma once

// The operators that quantize and dequantize: ONNX's, and those that ONNX Runtime's quantizer
// writes for the element types that the model's opset lacks.

#include <optional>

#include "tenon/ir/node.h"

namespace tenon::onnx {

bool Quantizes(const OpName& op);
bool Dequantizes(const OpName& op);

// Nothing unless it is one of ONNX Runtime's.
std::optional<OpDef> RuntimeQuantizerDef(const OpName& op, int64_t version);

}  // namespace tenon::onnx
