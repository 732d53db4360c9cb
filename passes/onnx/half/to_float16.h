#pragma once

#include "tenon/pass/registry.h"

namespace tenon::onnx {

void RegisterToFloat16(Registry& registry);

}  // namespace tenon::onnx
