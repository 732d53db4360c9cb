#pragma once

#include "tenon/shape/inference.h"

namespace tenon::onnx {

// Checks what ONNX's inference takes for granted, and would crash or hang without. Returns whether
// it is safe to run, and fails the inference of a node that is certainly wrong.
bool CheckPreconditions(const Node& node, Inference& inference);

}  // namespace tenon::onnx
