#pragma once

#include "tenon/pass/registry.h"

namespace tenon::onnx {

// Registers ONNX's rules and passes, and the pipeline "default".
void RegisterPasses(Registry& registry);

}  // namespace tenon::onnx
