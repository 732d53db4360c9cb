#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tenon/support/file.h"
#include "tenon/torch/safetensors.h"
#include "tools/session.h"

namespace tenon::cli {

// Takes the place of the standard streams when the command serves a call from Python.
struct Embedding {
  // What the path "-" reads, and what it is written to, always as ONNX.
  std::shared_ptr<const InputFile> input;
  std::string output;
  // All that was reported. Other text is dropped.
  std::vector<Diagnostic> diagnostics;

  // For TorchScript input.
  torch::Weights weights;
  // Sees the result last, and may stop the command.
  std::function<void(Session&, Module&)> before_writing;
};

}  // namespace tenon::cli
