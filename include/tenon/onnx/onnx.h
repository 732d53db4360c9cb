#pragma once

#include "tenon/pass/registry.h"

namespace tenon::onnx {

/// Registers ONNX's operators, rules and passes, the generic passes, and the pipeline "default".
void Register(Registry& registry);

}  // namespace tenon::onnx
