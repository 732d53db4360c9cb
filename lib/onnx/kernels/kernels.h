#pragma once

#include <cstdint>
#include <string_view>

#include "tenon/ir/op_def.h"

namespace tenon::onnx {

// Gives an operator of the default domain its `fold` hook, if there is a kernel for it.
void AddKernel(std::string_view op, int64_t opset, OpDef& def);

}  // namespace tenon::onnx
