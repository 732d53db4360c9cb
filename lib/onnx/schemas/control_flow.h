#pragma once

#include <cstdint>

#include "tenon/ir/op_def.h"

namespace tenon::onnx {

// Declares the blocks of If, Loop, Scan and SequenceMap, and how types flow through them. Returns
// false for any other operator.
bool AddControlFlow(const OpName& op, int64_t opset, OpDef& def);

// Whether the node is a Loop that stacks values, and may make no trip. The shape of such a stack
// then depends on what its body declares.
bool MayStackNothing(const Node& node);

}  // namespace tenon::onnx
