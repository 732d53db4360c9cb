#pragma once

#include "tenon/ir/type.h"

namespace tenon::onnx {

// `declared`, with the inferred size for each number that is left over from when the model's inputs
// had fixed sizes.
Type WithoutStaleNumbers(Type declared, Type inferred);

}  // namespace tenon::onnx
