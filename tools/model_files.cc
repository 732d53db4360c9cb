#include "tools/model_files.h"

#include <absl/strings/str_cat.h>

#include "tenon/driver/optimize.h"
#include "tenon/verify/misfits.h"
#include "tools/table.h"

namespace tenon::cli {

void ReadFlags::Declare(Flags& flags) {
  flags.Add(
      "--opset N", opset,
      "Convert the model to this version of ONNX's operators; for TorchScript, 20 by default");
}

void WriteFlags::Declare(Flags& flags) {
  flags.Add("--external-data auto|always|never", external_data,
            "Whether weights go to a data file beside an ONNX output. By default they do if they "
            "came from one, or pass 2 GB",
            {"auto", "always", "never"});
}

Model& ReadModel(Session& session, const std::string& path, const ReadFlags& flags) {
  std::vector<Diagnostic> warnings;
  auto loaded = Load(session.context(), path, {.warnings = &warnings, .files = session.files()});
  session.Report(warnings);
  Model& model = session.Keep(session.Require(std::move(loaded)));
  if (flags.tolerates_misfits) session.Report(TolerateMisfits(*model.module));
  if (flags.opset && DialectOf(model) == Dialect::kOnnx) {
    session.Require(Verify(model, {.strict = false}));
    session.Require(Optimize(model, {.opset = flags.opset, .passes = "none"}));
  }
  return model;
}

FileFormat FormatToWrite(const Session& session, const Model& model, const std::string& path) {
  if (path == "-" && session.out_is_terminal()) return FileFormat::kTir;
  return session.Require(OutputFormat(model, path), Exit::kUsage);
}

void WriteModel(const Session& session, Model& model, const std::string& path, FileFormat format,
                const WriteFlags& flags, int threads) {
  constexpr int64_t kSlowToWrite = int64_t{1} << 28;
  std::vector<Diagnostic> warnings;
  const absl::Status status =
      Save(model, path,
           {.format = format,
            .external_data = flags.external_data == "always"  ? onnx::ExternalData::kAlways
                             : flags.external_data == "never" ? onnx::ExternalData::kNever
                                                              : onnx::ExternalData::kAuto,
            .warnings = &warnings,
            .progress =
                [&](int64_t done, int64_t total) {
                  if (total < kSlowToWrite) return;
                  session.Progress(
                      absl::StrCat("writing ", FormatBytes(done), " of ", FormatBytes(total)));
                },
            .threads = threads});
  session.Report(warnings);
  session.Require(status);
}

}  // namespace tenon::cli
