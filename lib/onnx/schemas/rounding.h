#pragma once

#include "tenon/ir/op_def.h"

namespace tenon::onnx {

// Sets the hooks `sensitivity` and `noise` of an operator of the default domain. One that is not
// known here gets neither, and so is a step.
void AddRounding(const OpName& name, OpDef& def);

}  // namespace tenon::onnx
