#pragma once

#include "tenon/onnx/onnx.h"

namespace tenon::onnx {

// Save, with up to `threads` threads for the weights.
absl::Status SaveOnThreads(const Module& module, const std::string& path,
                           const SaveOptions& options, int threads);

}  // namespace tenon::onnx
