#pragma once

// Reading, verifying and writing a model of any format.

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tenon/driver/run_files.h"
#include "tenon/onnx/onnx.h"
#include "tenon/pass/census.h"
#include "tenon/pass/pass_manager.h"

namespace tenon {

/// Registers every stock dialect, pass, rule and pipeline. It includes onnx::Register.
void RegisterAll(Registry& registry);

/// A module, with where it came from. For one that you built: `Model model{std::move(module)}`.
struct Model {
  /// Yours to edit between calls. Its context must outlive it.
  std::unique_ptr<Module> module;
  /// What it was read from; kUnknown and null if it was not read.
  FileFormat format = FileFormat::kUnknown;
  std::shared_ptr<const InputFile> file;
  /// All that was read or written for it, so that no later output destroys one of those.
  std::shared_ptr<RunFiles> files = std::make_shared<RunFiles>();
  /// The last Module::revision at which it was what `file` holds, and at which it verified.
  std::optional<uint64_t> revision_as_read;
  std::optional<uint64_t> revision_verified;
  /// The last at which Save need not read its output back: that was done, or only Tenon's own
  /// readers and passes had made the module.
  std::optional<uint64_t> revision_trusted;
};

/// Whose operators a model's main graph has.
enum class Dialect : uint8_t { kOnnx, kTorch, kOther };

/// As the model is now: kOnnx once TorchScript has been converted.
Dialect DialectOf(const Model& model);

/// How a model is read. Set fields by name: a later release may add some.
struct LoadOptions {
  /// If not null, receives what was mended or dropped.
  std::vector<Diagnostic>* warnings = nullptr;
  /// Where external data is. By default, the model's folder; a model in memory has none.
  std::string data_folder;
  /// Set it to share one guard with other models, or with files of your own.
  std::shared_ptr<RunFiles> files;
};

/// Reads ONNX, its text syntax, TorchScript or `.tir`, told apart by content. It infers types and
/// does not verify. "-" is standard input. The context needs RegisterAll first.
absl::StatusOr<Model> Load(Context& context, const std::string& path,
                           const LoadOptions& options = {});
/// The same from a file that is open already, or from InputFile::FromBytes.
absl::StatusOr<Model> Load(Context& context, std::shared_ptr<const InputFile> file,
                           const LoadOptions& options = {});

/// How much Verify asks of a model.
struct VerifyOptions {
  /// Also reports the misfits that were tolerated, and checks each function against its calls.
  bool strict = true;
};

/// Says all that is wrong with the model, and leaves it as it is. An error in `.tir` text points to
/// its line.
RunResult Verify(Model& model, const VerifyOptions& options = {});

/// How a model is written. Set fields by name: a later release may add some.
struct SaveOptions {
  /// By default, what OutputFormat says.
  FileFormat format = FileFormat::kUnknown;
  /// Where the weights of an ONNX file go.
  onnx::ExternalData external_data = onnx::ExternalData::kAuto;
  /// If not null, receives notes and warnings.
  std::vector<Diagnostic>* warnings = nullptr;
  /// Called now and then with the bytes of weights written so far, and their total.
  std::function<void(int64_t done, int64_t total)> progress;
  /// How many threads may read and compute weights while they are written, the caller's included;
  /// 0 is one for each core. The file is the same.
  int threads = 1;
};

/// The format that the extension of `path` asks for, or else the nearest to the one that was read.
/// Fails for a format that can only be read.
absl::StatusOr<FileFormat> OutputFormat(const Model& model, const std::string& path);

/// Writes a file that appears whole or not at all. "-" is standard output. Of `model.files`, it may
/// replace only a model. Only `.tir` takes a model that is not valid ONNX, or that Load
/// would refuse as ONNX.
absl::Status Save(Model& model, const std::string& path, const SaveOptions& options = {});
/// The bytes of one file that holds the weights too; ONNX by default.
absl::StatusOr<std::string> Serialize(Model& model, const SaveOptions& options = {});

/// TakeCensus of what Save would write, with the copies that ONNX needs and the IR does not.
Census CensusAsSaved(const Model& model, FileFormat format);

}  // namespace tenon
