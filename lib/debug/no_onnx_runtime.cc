// Takes the place of onnx_runtime.cc where ONNX Runtime's header was not found.

#include "tenon/debug/executor.h"

namespace tenon::debug {

absl::StatusOr<std::unique_ptr<Executor>> LoadOnnxRuntime(const OnnxRuntimeOptions& /*options*/) {
  return absl::NotFoundError(
      "ONNX Runtime cannot be loaded: Tenon was built without its header, onnxruntime_c_api.h");
}

}  // namespace tenon::debug
