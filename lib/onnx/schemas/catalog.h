#pragma once

#include <onnx/defs/schema.h>

#include <cstdint>
#include <memory>

#include "lib/onnx/io/proto.h"

namespace tenon::onnx {

// The schema that holds at a version of the operator's domain; null if there is none.
std::shared_ptr<const pb::OpSchema> FindSchema(const OpName& op, int64_t version);

}  // namespace tenon::onnx
