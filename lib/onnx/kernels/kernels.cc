#include "lib/onnx/kernels/kernels.h"

void tenon::onnx::AddKernel(std::string_view, int64_t, OpDef&) {}
