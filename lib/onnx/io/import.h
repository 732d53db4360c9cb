#pragma once

#include <memory>
#include <vector>

#include "lib/onnx/io/proto.h"
#include "tenon/ir/module.h"
#include "tenon/support/diagnostic.h"

namespace tenon::onnx {

// Builds the module and infers its types, or throws a Refusal. `warnings` may be null.
std::unique_ptr<Module> Import(Context& context, const pb::ModelProto& model,
                               TensorReader read_tensor, std::vector<Diagnostic>* warnings);

}  // namespace tenon::onnx
