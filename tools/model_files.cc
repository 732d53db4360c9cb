#include "tools/model_files.h"

#include <absl/strings/str_cat.h>

#include "tenon/onnx/onnx.h"
#include "tenon/onnx/versions.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/shape/inference.h"
#include "tenon/text/text.h"
#include "tenon/torch/reader.h"
#include "tenon/verify/misfits.h"
#include "tools/embedding.h"
#include "tools/pipeline_flags.h"
#include "tools/table.h"

namespace tenon::cli {
namespace {

std::unique_ptr<Module> ReadTir(Session& session, const InputFile& file,
                                const ParseOptions& options = {}) {
  // The parser itself skips a byte order mark and the CR of CRLF, so most files need no copy.
  std::string_view text = file.bytes();
  std::string decoded;
  if (text.substr(0, 4).find('\0') != text.npos || text.find('\n') == text.npos) {
    text = decoded = session.Require(DecodeText(file));
  }
  auto parsed = Parse(session.context(), text, file.name(), options);
  session.Require(file.CheckUnchanged());
  auto module = session.Require(std::move(parsed));
  for (Graph* graph : module->graphs()) InferTypes(*graph);
  return module;
}

std::unique_ptr<Module> ReadOnnx(Session& session, const std::shared_ptr<const InputFile>& file) {
  std::vector<Diagnostic> warnings;
  auto module = onnx::Load(session.context(), file, {.warnings = &warnings});
  session.Report(warnings);
  return session.Require(std::move(module));
}

bool IsInMemory(const Session& session, const std::string& path) {
  return session.embedding() != nullptr && path == "-";
}

void WriteInMemory(Session& session, const Module& module) {
  std::vector<Diagnostic> warnings;
  absl::StatusOr<std::string> bytes = onnx::Serialize(module, FileFormat::kOnnx, &warnings);
  session.Report(warnings);
  if (absl::IsResourceExhausted(bytes.status())) {
    session.Fail(Exit::kBadInput, bytes.status().message(), "give a path as `output`");
  }
  session.embedding()->output = session.Require(std::move(bytes));
}

}  // namespace

void ReadFlags::Declare(Flags& flags) {
  flags.Add(
      "--opset N", opset,
      "Convert the model to this version of ONNX's operators; for TorchScript, 20 by default");
}

Pipeline ReadFlags::Conversion(Session& session, const Model& model) const {
  // TorchScript, also as `.tir`, has no opset until its own conversion.
  const bool is_onnx = model.format == FileFormat::kOnnx || model.format == FileFormat::kOnnxText ||
                       (model.format == FileFormat::kTir && model.module->main().opset("") != 0);
  if (!opset || !is_onnx) return {};
  if (*opset < onnx::kOldestOpset || *opset > onnx::NewestOpset()) {
    session.Fail(Exit::kUsage,
                 absl::StrCat("--opset: Tenon converts to opsets ", onnx::kOldestOpset, " to ",
                              onnx::NewestOpset(), ", not to ", *opset));
  }
  return session.Require(
      ParsePipeline(absl::StrCat("convert-opset{to=", *opset, "}"), session.context().registry()));
}

void WriteFlags::Declare(Flags& flags) {
  flags.Add("--external-data auto|always|never", external_data,
            "Whether weights go to a data file beside an ONNX output. By default they do if they "
            "came from one, or pass 2 GB",
            {"auto", "always", "never"});
}

Model ReadModel(Session& session, const std::string& path, const ReadFlags& flags) {
  Model model{.file = IsInMemory(session, path) ? session.embedding()->input
                                                : session.Require(InputFile::Open(path))};
  model.format = session.Require(DetectFormat(*model.file));
  switch (model.format) {
    case FileFormat::kTir:
      model.module = &session.Keep(ReadTir(session, *model.file));
      break;
    case FileFormat::kTorchScript:
      model.module = &session.Keep(session.Require(torch::Read(
          session.context(), session.Require(DecodeText(*model.file)), model.file->name())));
      break;
    default:
      model.module = &session.Keep(ReadOnnx(session, model.file));
  }
  if (flags.tolerates_misfits) session.Report(TolerateMisfits(*model.module));
  if (const Pipeline convert = flags.Conversion(session, model); !convert.empty()) {
    if (!VerifyModel(session, model)) throw Stop{Exit::kBadInput};
    const RunResult converted = RunPasses(*model.module, convert);
    session.Report(converted.diagnostics);
    if (!converted.ok()) throw Stop{ExitFor(converted.outcome)};
  }
  return model;
}

void LocateInText(Session& session, const Model& model, RunResult& invalid) {
  if (model.format != FileFormat::kTir) return;
  // Lines of the text are locations only here, or they would end up in the output.
  RunResult located = RunPasses(*ReadTir(session, *model.file, {.locate_nodes = true}), Pipeline());
  if (!located.ok()) invalid = std::move(located);
}

bool VerifyModel(Session& session, const Model& model) {
  RunResult result = RunPasses(*model.module, Pipeline());
  if (!result.ok()) LocateInText(session, model, result);
  session.Report(result.diagnostics);
  return result.ok();
}

FileFormat OutputFormat(const Session& session, const std::string& path, FileFormat input) {
  const FileFormat format = FormatOfPath(path);
  if (format == FileFormat::kTorchScript) {
    session.Fail(Exit::kUsage, absl::StrCat(path, ": TorchScript text can only be read"),
                 "Tenon writes .onnx, .onnxtxt and .tir");
  }
  if (format != FileFormat::kUnknown) return format;
  if (path == "-" && session.out_is_terminal()) return FileFormat::kTir;
  return input == FileFormat::kTorchScript ? FileFormat::kOnnx : input;
}

void WriteModel(Session& session, Module& module, const std::string& path, FileFormat format,
                const WriteFlags& flags) {
  if (const Embedding* embedding = session.embedding()) embedding->before_writing(session, module);
  if (IsInMemory(session, path)) return WriteInMemory(session, module);
  if (format == FileFormat::kTir) return session.Write(path, Print(module));
  constexpr int64_t kSlowToWrite = int64_t{1} << 28;
  std::vector<Diagnostic> warnings;
  const absl::Status status = onnx::Save(
      module, path,
      {.format = format,
       .external_data = flags.external_data == "always"  ? onnx::ExternalData::kAlways
                        : flags.external_data == "never" ? onnx::ExternalData::kNever
                                                         : onnx::ExternalData::kAuto,
       .wait_for_disk = session.files().replaces_input_model(),
       .warnings = &warnings,
       .progress = [&](int64_t done, int64_t total) {
         if (total < kSlowToWrite) return;
         session.Progress(absl::StrCat("writing ", FormatBytes(done), " of ", FormatBytes(total)));
       }});
  session.Report(warnings);
  session.Require(status);
}

}  // namespace tenon::cli
