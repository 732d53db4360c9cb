#pragma once

#include "tenon/pass/registry.h"

namespace tenon::torch {

/// Registers TorchScript's operators and the passes that lower them. Call onnx::Register too.
void Register(Registry& registry);

}  // namespace tenon::torch
