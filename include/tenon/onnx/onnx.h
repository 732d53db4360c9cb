#pragma once

// Reading and writing ONNX files. For a ModelProto in memory, see tenon/onnx/model_proto.h.

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/ir/module.h"
#include "tenon/pass/registry.h"
#include "tenon/support/diagnostic.h"
#include "tenon/support/file.h"

namespace tenon::onnx {

/// Registers ONNX's operators, rules and passes, the generic passes, and the pipeline "default".
void Register(Registry& registry);

/// How a model is read.
struct LoadOptions {
  /// If not null, receives what was mended or dropped.
  std::vector<Diagnostic>* warnings = nullptr;
  /// Where external data is. By default, the model's folder; a model in memory has none.
  std::string data_folder;
};

/// Reads `.onnx` or `.onnxtxt`, told apart by content. Weights stay in the mapped files. It infers
/// types and does not verify. The context needs Register first.
absl::StatusOr<std::unique_ptr<Module>> Load(Context& context, const std::string& path,
                                             const LoadOptions& options = {});
/// The same from a file that is open already.
absl::StatusOr<std::unique_ptr<Module>> Load(Context& context,
                                             std::shared_ptr<const InputFile> file,
                                             const LoadOptions& options = {});
/// The same from memory.
absl::StatusOr<std::unique_ptr<Module>> LoadBytes(Context& context, std::string bytes,
                                                  const LoadOptions& options = {});

/// Whether weights go to a data file beside the model, named like it with ".data" appended.
enum class ExternalData : uint8_t {
  kAuto,  ///< If the model was read that way, or would pass protobuf's limit of 2 GB.
  kAlways,
  kNever,
};

/// How a model is written.
struct SaveOptions {
  /// kOnnx or kOnnxText. By default the path's extension decides, and any other means kOnnx.
  FileFormat format = FileFormat::kUnknown;
  /// Where the weights go.
  ExternalData external_data = ExternalData::kAuto;
  /// Replaces nothing until the new bytes would survive a power cut: for writing over an only copy.
  bool wait_for_disk = false;
  /// If not null, receives notes and warnings.
  std::vector<Diagnostic>* warnings = nullptr;
  /// Called now and then with the bytes of weights written so far, and their total.
  std::function<void(int64_t done, int64_t total)> progress;
};

/// Writes a module that verifies, and leaves it unchanged. If it fails or is killed, the old model
/// and its data stay usable together.
absl::Status Save(const Module& module, const std::string& path, const SaveOptions& options = {});
/// The bytes of one file that holds the weights too. `warnings` is as in SaveOptions.
absl::StatusOr<std::string> Serialize(const Module& module, FileFormat format = FileFormat::kOnnx,
                                      std::vector<Diagnostic>* warnings = nullptr);

/// The newest version of the default domain that Tenon knows.
int64_t NewestOpset();

/// A copy of `module`, in the same context and sharing its weights, at another version of the
/// default domain. The error names a node that cannot be converted.
absl::StatusOr<std::unique_ptr<Module>> ConvertOpset(const Module& module, int64_t opset);

}  // namespace tenon::onnx
