#pragma once

// Keeps ONNX Runtime in processes of its own, since it may crash or hang on a model or an input.

#include <functional>
#include <memory>
#include <string>

#include "tenon/debug/executor.h"

namespace tenon::debug {

// A model, as a worker is asked to open it.
struct ModelRequest {
  // If there are no bytes, the model is the file. Otherwise only its external data is beside that.
  std::string bytes;
  std::string path;
  bool optimize = false;
  // How many of the last outputs a run leaves out.
  int64_t unwanted_outputs = 0;
};

// Runs only in workers, each of which has its own copy.
using OpenModel = std::function<absl::StatusOr<std::unique_ptr<Program>>(const ModelRequest&)>;

// Each program has a worker to itself while it lives.
std::unique_ptr<Executor> MakeIsolatedExecutor(OpenModel open, const OnnxRuntimeOptions& options);

// Whether the executor gave up, which says nothing about the model.
inline bool GaveUp(const absl::Status& status) {
  return absl::IsDeadlineExceeded(status) || absl::IsResourceExhausted(status);
}
inline bool BlamesExecutor(const absl::Status& status) {
  return GaveUp(status) || absl::IsUnimplemented(status);
}

}  // namespace tenon::debug
