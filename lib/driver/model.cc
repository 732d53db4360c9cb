#include "tenon/driver/model.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "lib/core/ir/whole_savepoint.h"
#include "lib/core/support/parallel.h"
#include "lib/core/support/status_macros.h"
#include "lib/driver/support.h"
#include "lib/driver/writable.h"
#include "lib/onnx/io/copies.h"
#include "lib/onnx/io/read_back.h"
#include "lib/onnx/io/save.h"
#include "lib/unzip/zip_archive.h"
#include "tenon/driver/messages.h"
#include "tenon/ir/sources.h"
#include "tenon/onnx/interface.h"
#include "tenon/shape/inference.h"
#include "tenon/text/text.h"
#include "tenon/torch/export.h"
#include "tenon/torch/reader.h"
#include "tenon/torch/torch.h"
#include "tenon/verify/misfits.h"

namespace tenon {
namespace {

using ReadModule = absl::StatusOr<std::unique_ptr<Module>>;

ReadModule ReadTir(Context& context, const InputFile& file, const ParseOptions& options = {}) {
  TENON_ASSIGN_OR_RETURN(const std::string text, DecodeText(file));
  ReadModule module = Parse(context, text, file.name(), options);
  TENON_RETURN_IF_ERROR(file.CheckUnchanged());
  if (!module.ok()) return module;
  for (Graph* graph : (*module)->graphs()) InferTypes(*graph);
  return module;
}

ReadModule ReadAs(FileFormat format, Context& context, const std::shared_ptr<const InputFile>& file,
                  const LoadOptions& options) {
  if (format == FileFormat::kTir) return ReadTir(context, *file);
  if (IsZipArchive(file->bytes())) return torch::ReadArchive(context, file, options.warnings);
  if (format == FileFormat::kTorchScript) {
    TENON_ASSIGN_OR_RETURN(const std::string text, DecodeText(*file));
    return torch::Read(context, text, file->name());
  }
  return onnx::Load(context, file,
                    {.warnings = options.warnings, .data_folder = options.data_folder});
}

// A function's body meets its operands only once it is inlined, which this does to the module.
void VerifyCalls(Module& module, RunResult& result) {
  if (module.functions().empty()) return;
  for (Diagnostic& diagnostic : RunPasses(module, "inline-functions").diagnostics) {
    // A model that is too large to inline may still be valid.
    if (diagnostic.severity != Severity::kError || diagnostic.code == "unsupported") continue;
    result.diagnostics.push_back(std::move(diagnostic));
    result.outcome = RunOutcome::kInvalidInput;
  }
}

absl::Status RequireWritable(FileFormat format, const std::string& path) {
  if (format != FileFormat::kTorchScript) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      path, absl::EndsWithIgnoreCase(path, ".pt2") ? ": a .pt2 archive" : ": TorchScript text",
      " can only be read; Tenon writes .onnx, .onnxtxt and .tir"));
}

absl::Status RequireValidOnnx(Model& model) {
  if (DialectOf(model) == Dialect::kTorch) {
    return absl::FailedPreconditionError(
        "the model is still TorchScript, so it can be saved only as .tir; optimizing converts it");
  }
  if (model.revision_verified != model.module->revision()) {
    TENON_RETURN_IF_ERROR(Verify(model, {.strict = false}).status());
  }
  return driver::IsTrusted(model) ? absl::OkStatus() : onnx::CheckReadsBack(*model.module);
}

absl::StatusOr<std::string> PrintSteady(const Module& module) {
  std::string text = Print(module);
  TENON_RETURN_IF_ERROR(CheckSources(module));
  return text;
}

}  // namespace

void RegisterAll(Registry& registry) {
  const bool was_empty = driver::CountRegistered(registry) == 0;
  onnx::Register(registry);
  onnx::RegisterInterfacePasses(registry);
  torch::Register(registry);
  if (was_empty) driver::MarkAsStock(registry);
}

Dialect DialectOf(const Model& model) {
  const Graph& graph = model.module->main();
  // TorchScript has no opset until it is converted.
  if (graph.opset("") != 0 || model.format == FileFormat::kOnnx ||
      model.format == FileFormat::kOnnxText) {
    return Dialect::kOnnx;
  }
  if (model.format == FileFormat::kTorchScript) return Dialect::kTorch;
  for (const Node& node : graph.Walk()) {
    if (node.name().domain() == "aten" || node.name().domain() == "prim") return Dialect::kTorch;
  }
  return Dialect::kOther;
}

absl::StatusOr<Model> Load(Context& context, const std::string& path, const LoadOptions& options) {
  LoadOptions guarded = options;
  if (guarded.files == nullptr) guarded.files = std::make_shared<RunFiles>();
  TENON_RETURN_IF_ERROR(guarded.files->Add(FileRole::kInputModel, "the input", path));
  TENON_ASSIGN_OR_RETURN(std::shared_ptr<const InputFile> file, InputFile::Open(path));
  return Load(context, std::move(file), guarded);
}

absl::StatusOr<Model> Load(Context& context, std::shared_ptr<const InputFile> file,
                           const LoadOptions& options) {
  TENON_RETURN_IF_ERROR(driver::RequireStockPasses(context));
  Model model{.file = std::move(file)};
  if (options.files != nullptr) model.files = options.files;
  if (model.file->has_path()) {
    TENON_RETURN_IF_ERROR(model.files->Add(FileRole::kInputModel, "the input", model.file->name()));
  }
  TENON_ASSIGN_OR_RETURN(model.format, IsZipArchive(model.file->bytes())
                                           ? FileFormat::kTorchScript
                                           : DetectFormat(*model.file));
  TENON_ASSIGN_OR_RETURN(model.module, ReadAs(model.format, context, model.file, options));
  TENON_RETURN_IF_ERROR(model.files->AddInputsOf(*model.module));
  model.files->AddAsSources(*model.module);
  // With its weights from elsewhere, it is not what a runtime would make of the file.
  if (options.data_folder.empty() || model.format != FileFormat::kOnnx) {
    model.revision_as_read = model.module->revision();
  }
  // Any module can be spelt as `.tir`.
  if (model.format != FileFormat::kTir) model.revision_trusted = model.module->revision();
  return model;
}

absl::Status driver::RequireStockPasses(Context& context) {
  if (context.registry().FindPass("keep-outputs") != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the context lacks stock passes; call RegisterAll, in place of a dialect's own Register");
}

bool driver::IsAsRead(const Model& model) {
  return model.file != nullptr && model.revision_as_read == model.module->revision();
}

void driver::LocateInText(const Model& model, RunResult& invalid) {
  if (model.format != FileFormat::kTir) return;
  // Lines of the text are locations only here, or they would end up in the output.
  const ReadModule module = ReadTir(model.module->context(), *model.file, {.locate_nodes = true});
  if (!module.ok()) return;
  if (RunResult located = RunPasses(**module, Pipeline()); !located.ok()) {
    invalid = std::move(located);
  }
}

RunResult Verify(Model& model, const VerifyOptions& options) {
  Module& module = *model.module;
  const bool is_as_read = driver::IsAsRead(model);
  const bool is_trusted = driver::IsTrusted(model);
  detail::WholeSavepoint start(module);
  if (options.strict) ForgetToleratedMisfits(module);
  RunResult result = RunPasses(module, Pipeline());
  if (!result.ok() && is_as_read) driver::LocateInText(model, result);
  if (result.ok() && options.strict) VerifyCalls(module, result);
  start.Rollback();
  if (const absl::Status sources = CheckSources(module); result.ok() && !sources.ok()) {
    result = {RunOutcome::kInvalidInput, {ToDiagnostic(sources)}};
  }
  if (is_as_read) model.revision_as_read = module.revision();
  if (is_trusted) model.revision_trusted = module.revision();
  if (result.ok()) model.revision_verified = module.revision();
  return result;
}

absl::StatusOr<FileFormat> OutputFormat(const Model& model, const std::string& path) {
  const FileFormat format = FormatOfPath(path);
  TENON_RETURN_IF_ERROR(RequireWritable(format, path));
  if (format != FileFormat::kUnknown) return format;
  const bool is_text = model.format == FileFormat::kTir || model.format == FileFormat::kOnnxText;
  return is_text ? model.format : FileFormat::kOnnx;
}

absl::Status Save(Model& model, const std::string& path, const SaveOptions& options) {
  FileFormat format = options.format;
  if (format == FileFormat::kUnknown) {
    TENON_ASSIGN_OR_RETURN(format, OutputFormat(model, path));
  }
  TENON_RETURN_IF_ERROR(RequireWritable(format, path));
  TENON_RETURN_IF_ERROR(model.files->AddInputsOf(*model.module));
  TENON_RETURN_IF_ERROR(model.files->Add(FileRole::kOutputModel, "the output", path));
  if (format == FileFormat::kTir) {
    TENON_ASSIGN_OR_RETURN(const std::string text, PrintSteady(*model.module));
    return WriteFile(path, text);
  }
  TENON_RETURN_IF_ERROR(RequireValidOnnx(model));
  return onnx::SaveOnThreads(*model.module, path,
                             {.format = format,
                              .external_data = options.external_data,
                              .wait_for_disk = model.files->replaces_input_model(),
                              .warnings = options.warnings,
                              .progress = options.progress},
                             options.threads == 0 ? CountCores() : options.threads);
}

absl::StatusOr<std::string> Serialize(Model& model, const SaveOptions& options) {
  const FileFormat format =
      options.format == FileFormat::kUnknown ? FileFormat::kOnnx : options.format;
  TENON_RETURN_IF_ERROR(RequireWritable(format, "<memory>"));
  if (format == FileFormat::kTir) return PrintSteady(*model.module);
  if (options.external_data == onnx::ExternalData::kAlways) {
    return absl::InvalidArgumentError("a model in memory can have no data file beside it");
  }
  TENON_RETURN_IF_ERROR(RequireValidOnnx(model));
  return onnx::Serialize(*model.module, format, options.warnings);
}

Census CensusAsSaved(const Model& model, FileFormat format) {
  Census census = TakeCensus(*model.module);
  if (const int64_t copies = format != FileFormat::kTir ? onnx::CountCopies(*model.module) : 0) {
    census.operators += copies;
    census.by_name["Identity"] += copies;
  }
  return census;
}

}  // namespace tenon
