#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "tenon/debug/scratch_folder.h"
#include "tenon/ir/module.h"
#include "tenon/support/file.h"

namespace tenon::debug {

// An ONNX file for the runtime, and what loading it will be like.
struct RuntimeModel {
  static absl::StatusOr<RuntimeModel> Of(const Module& module);
  static absl::StatusOr<RuntimeModel> OfFile(const std::string& path);
  // How many times as long as a small model's the loading may take.
  double Patience() const;

  std::shared_ptr<const InputFile> file;
  std::unique_ptr<ScratchFolder> folder;
  double nodes = 0;
  double weight_elements = 0;

  // For each value whose sizes it cannot name, ONNX Runtime searches all earlier ones for a buffer
  // to use again. That is 99% of loading a deep transformer, and its C API cannot turn it off. But
  // it leaves outputs alone. These bytes, put after the file's, make outputs of such values. They
  // are empty if there are too few to matter.
  std::string extra_outputs;
  int64_t num_extra_outputs = 0;
};

}  // namespace tenon::debug
