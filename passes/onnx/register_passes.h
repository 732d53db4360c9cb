#pragma once

#include "tenon/pass/registry.h"

namespace tenon::onnx {

// One function a pass.
void RegisterInferShapes(Registry& registry);
void RegisterRepair(Registry& registry);
void RegisterShareSizes(Registry& registry);

}  // namespace tenon::onnx
