#pragma once

#include <cstdint>

#include "tenon/ir/op_def.h"

namespace tenon::onnx {

// Declares the blocks of If, Loop, Scan and SequenceMap, and how types flow through them. Returns
// false for any other operator.
bool AddControlFlow(const OpName& op, int64_t opset, OpDef& def);

}  // namespace tenon::onnx
