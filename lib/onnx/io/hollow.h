#pragma once

// The imports behind load_hollow.h. They may throw a Refusal.

#include <memory>

#include "lib/onnx/io/wire.h"
#include "tenon/ir/module.h"

namespace tenon::onnx {

std::unique_ptr<Module> ImportWithoutData(Context& context, const pb::ModelProto& model,
                                          const BytesInPlace& in_place);
std::unique_ptr<Module> ImportOutline(Context& context, const pb::ModelProto& model);

}  // namespace tenon::onnx
