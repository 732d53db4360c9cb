#pragma once

#include "tenon/pass/registry.h"

namespace tenon::onnx {

void RegisterSetBatch(Registry& registry);

}  // namespace tenon::onnx
