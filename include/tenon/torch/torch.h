#pragma once

#include "tenon/pass/registry.h"

namespace tenon::torch {

/// Registers TorchScript's operators, the passes that lower them, and the pipeline "torch", which
/// leaves an ONNX model. Call onnx::Register too.
void Register(Registry& registry);

}  // namespace tenon::torch
