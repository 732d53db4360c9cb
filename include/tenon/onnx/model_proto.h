#pragma once

// The bridge to ONNX's own classes. It declares ONNX's namespace, as ONNX's headers do, so a file
// that includes it and says `using namespace tenon` must spell out `tenon::onnx` and `::onnx`.

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "tenon/onnx/onnx.h"

#ifndef ONNX_NAMESPACE
#define ONNX_NAMESPACE onnx
#endif
namespace ONNX_NAMESPACE {
class ModelProto;
}

namespace tenon::onnx {

/// Load for a model in memory. It copies what it needs of `model`.
absl::StatusOr<std::unique_ptr<Module>> FromProto(Context& context,
                                                  const ::ONNX_NAMESPACE::ModelProto& model,
                                                  const LoadOptions& options = {});
/// Save for a model in memory. It overwrites `model`. `warnings` is as in SaveOptions.
absl::Status ToProto(const Module& module, ::ONNX_NAMESPACE::ModelProto& model,
                     std::vector<Diagnostic>* warnings = nullptr);

}  // namespace tenon::onnx
