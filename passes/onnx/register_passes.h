#pragma once

#include "tenon/pass/registry.h"

namespace tenon::onnx {

// Registers ONNX's rules and passes, and the pipeline "default".
void RegisterPasses(Registry& registry);

// One function a pass.
void RegisterConvertOpset(Registry& registry);
void RegisterInferShapes(Registry& registry);
void RegisterRepair(Registry& registry);
void RegisterShareSizes(Registry& registry);

}  // namespace tenon::onnx
