#pragma once

#include <cstdint>

#include "lib/onnx/schemas/schema.h"

namespace tenon::onnx {

// How much is taken from ONNX's own inference of an operator. Each includes those before it.
enum class Trust : uint8_t { kElementTypes, kShapes, kErrors };

Trust TrustIn(const Schema& schema);

}  // namespace tenon::onnx
