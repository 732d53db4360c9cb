#pragma once

#include <string_view>

#include "tenon/eval/folding.h"

namespace tenon::onnx::kernels {

// After the kernel of `op` has run: declares the fold inexact unless every runtime gives these
// bits, and declines it if it has made a float16 infinite.
void DeclareExactness(std::string_view op, Attributes attributes, Folding& folding);

}  // namespace tenon::onnx::kernels
