#pragma once

#include <cstdint>
#include <string_view>

#include "tenon/ir/op_def.h"

namespace tenon::onnx {

// Gives an operator of the default domain Tenon's own `infer`, `infer_arguments` and
// `multiply_adds`, where it has them. `def.infer` holds ONNX's inference on entry.
void AddShapeRules(std::string_view op, int64_t opset, OpDef& def);

}  // namespace tenon::onnx
