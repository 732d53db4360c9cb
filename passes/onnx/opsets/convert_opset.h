#pragma once

#include "tenon/pass/registry.h"

namespace tenon::onnx {

void RegisterConvertOpset(Registry& registry);

}  // namespace tenon::onnx
