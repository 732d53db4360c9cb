#include <filesystem>

#include "lib/ir/deferred_tensor.h"
#include "lib/onnx/io/data_files.h"
#include "lib/onnx/io/export.h"
#include "lib/onnx/io/text_format.h"
#include "lib/onnx/io/wire.h"
#include "lib/support/output_file.h"
#include "lib/support/status_macros.h"
#include "tenon/ir/weights.h"
#include "tenon/onnx/model_proto.h"

namespace tenon::onnx {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCannotExport = "cannot write the model as ONNX: ";
// A runtime can map a tensor that starts on a page.
constexpr int64_t kPageBytes = 4096;
constexpr int64_t kMinBytesOnPage = int64_t{1} << 20;
constexpr int64_t kVectorBytes = 64;

// A serialized model, and the large tensors that it refers to.
struct Skeleton {
  std::string bytes;
  HeldTensors held;
};

absl::Status MakeSkeleton(const Module& module, std::vector<Diagnostic>* warnings,
                          Skeleton& skeleton) {
  return Guard(kCannotExport, [&] {
    google::protobuf::Arena arena;
    pb::ModelProto& model = *google::protobuf::Arena::Create<pb::ModelProto>(&arena);
    Export(
        module, model,
        [&](const Tensor& tensor, pb::TensorProto& proto) { skeleton.held.Write(tensor, proto); },
        {.warnings = warnings});
    // Protobuf would log its own refusal.
    if (model.ByteSizeLong() > kMaxMessageBytes || !model.SerializeToString(&skeleton.bytes)) {
      Refuse("even without its weights it is past protobuf's limit of 2 GiB");
    }
  });
}

absl::Status TooLarge(const Pieces& pieces) {
  return absl::ResourceExhaustedError(
      absl::StrCat(kCannotExport, "its ", pieces.num_bytes,
                   " bytes are past protobuf's limit of 2 GiB, so it needs external data"));
}

template <class AddBytes, class AddTensor>
void Visit(const Pieces& pieces, const AddBytes& add_bytes, const AddTensor& add_tensor) {
  for (const auto& piece : pieces.all) {
    if (const auto* tensor = std::get_if<const Tensor*>(&piece)) {
      add_tensor(**tensor);
    } else if (const auto* owned = std::get_if<std::string>(&piece)) {
      add_bytes(*owned);
    } else {
      add_bytes(std::get<std::string_view>(piece));
    }
  }
}

class Saver {
 public:
  Saver(const Skeleton& skeleton, const SaveOptions& options)
      : skeleton_(skeleton), options_(options), total_(skeleton.held.num_bytes()) {}

  absl::Status SaveInline(const Pieces& pieces, const std::string& path) {
    TENON_ASSIGN_OR_RETURN(OutputFile file, Write(pieces, path, OutputFile::Links::kWriteThrough));
    return file.Commit();
  }

  // Two files cannot be replaced in one step. So where the old model may need the file at
  // `data_path`, the new one first points at a copy under another name:
  //
  //   interim data appears, the model switches to it, the data appears, the model switches to that
  //
  // Each step leaves a matching pair, and all is written before the first. The copy is no hard
  // link, because ONNX's loader refuses a data file that has two names.
  absl::Status SaveExternal(const std::string& path, const std::string& data_path) {
    std::error_code ignored;
    std::vector<std::string> data_paths = {data_path};
    if (fs::exists(path, ignored) && fs::exists(data_path, ignored)) {
      data_paths.insert(data_paths.begin(), InterimPathFor(data_path));
    }
    total_ *= std::ssize(data_paths);
    std::vector<OutputFile> steps;
    for (const std::string& data : data_paths) {
      std::vector<int64_t> offsets;
      TENON_ASSIGN_OR_RETURN(OutputFile data_file, WriteData(data, offsets));
      const Pieces pieces = WithExternalData(skeleton_.bytes, skeleton_.held,
                                             fs::path(data).filename().native(), offsets);
      if (pieces.num_bytes > kMaxMessageBytes) return TooLarge(pieces);
      // The pair belongs in one folder, wherever a link at either path leads.
      TENON_ASSIGN_OR_RETURN(OutputFile model, Write(pieces, path, OutputFile::Links::kReplace));
      steps.push_back(std::move(data_file));
      steps.push_back(std::move(model));
    }
    for (OutputFile& step : steps) TENON_RETURN_IF_ERROR(step.Commit());
    if (data_paths.size() > 1) fs::remove(data_paths[0], ignored);
    return absl::OkStatus();
  }

 private:
  void Append(const Tensor& tensor, OutputFile& file) {
    file.Append(tensor);
    done_ += NumBytes(tensor);
    if (options_.progress && file.status().ok()) options_.progress(done_, total_);
  }

  absl::StatusOr<OutputFile> Write(const Pieces& pieces, const std::string& path,
                                   OutputFile::Links links) {
    TENON_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path, links));
    file.Reserve(pieces.num_bytes);
    Visit(
        pieces, [&](std::string_view bytes) { file.Append(bytes); },
        [&](const Tensor& tensor) { Append(tensor, file); });
    TENON_RETURN_IF_ERROR(file.Flush(options_.wait_for_disk));
    return file;
  }

  absl::StatusOr<OutputFile> WriteData(const std::string& path, std::vector<int64_t>& offsets) {
    TENON_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path, OutputFile::Links::kReplace));
    file.Reserve(skeleton_.held.num_bytes());
    for (const Tensor& tensor : skeleton_.held.all()) {
      const int64_t alignment = NumBytes(tensor) >= kMinBytesOnPage ? kPageBytes : kVectorBytes;
      file.Append(std::string((alignment - file.size() % alignment) % alignment, '\0'));
      offsets.push_back(file.size());
      Append(tensor, file);
    }
    TENON_RETURN_IF_ERROR(file.Flush(options_.wait_for_disk));
    return file;
  }

  const Skeleton& skeleton_;
  const SaveOptions& options_;
  int64_t total_;
  int64_t done_ = 0;
};

absl::Status SaveText(const Module& module, const std::string& path, const SaveOptions& options) {
  if (options.external_data == ExternalData::kAlways) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": external data needs the format .onnx"));
  }
  std::string text;
  TENON_RETURN_IF_ERROR(Guard(kCannotExport, [&] { text = PrintText(module, options.warnings); }));
  TENON_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
  file.Append(text);
  TENON_RETURN_IF_ERROR(file.Flush(options.wait_for_disk));
  return file.Commit();
}

// Whether a data file can lie beside it: not so for standard output, a pipe or a device.
bool IsOrdinaryPath(const std::string& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  return path != "-" && !path.starts_with("/dev/std") && !path.starts_with("/dev/fd/") &&
         (!fs::exists(status) || fs::is_regular_file(status) || fs::is_directory(status));
}

}  // namespace

absl::Status Save(const Module& module, const std::string& path, const SaveOptions& options) {
  if (IsSourceData(module, path)) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, ": cannot write: this is the external data of the input"));
  }
  const FileFormat format =
      options.format != FileFormat::kUnknown ? options.format : FormatOfPath(path);
  if (format == FileFormat::kOnnxText) return SaveText(module, path, options);

  Skeleton skeleton;
  TENON_RETURN_IF_ERROR(MakeSkeleton(module, options.warnings, skeleton));
  const Pieces whole = WithInlineData(skeleton.bytes, skeleton.held);
  const bool fits = whole.num_bytes <= kMaxMessageBytes;
  const bool is_auto = options.external_data == ExternalData::kAuto;
  const bool is_external =
      options.external_data == ExternalData::kAlways ||
      (is_auto && (!fits || (HadExternalData(module) && IsOrdinaryPath(path))));
  Saver saver(skeleton, options);
  if (!is_external || skeleton.held.all().empty()) {
    return fits ? saver.SaveInline(whole, path) : TooLarge(whole);
  }
  if (!IsOrdinaryPath(path)) {
    return absl::InvalidArgumentError(
        absl::StrCat(kCannotExport, "external data needs an output that is a file in a folder"));
  }
  const std::string data_path = DataPathFor(module, path);
  TENON_RETURN_IF_ERROR(saver.SaveExternal(path, data_path));
  RemoveInterimFiles(module, path);
  if (is_auto && options.warnings != nullptr) {
    options.warnings->push_back(
        {.severity = Severity::kNote,
         .title =
             absl::StrCat("the weights are in ", Named(data_path), "; keep it beside the model"),
         .code = "external-data",
         .message = fits ? "the input had external data too"
                         : "with them, the model would be past protobuf's limit of 2 GiB"});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Serialize(const Module& module, FileFormat format,
                                      std::vector<Diagnostic>* warnings) {
  std::string bytes;
  if (format == FileFormat::kOnnxText) {
    TENON_RETURN_IF_ERROR(Guard(kCannotExport, [&] { bytes = PrintText(module, warnings); }));
    return bytes;
  }
  Skeleton skeleton;
  TENON_RETURN_IF_ERROR(MakeSkeleton(module, warnings, skeleton));
  const Pieces pieces = WithInlineData(skeleton.bytes, skeleton.held);
  if (pieces.num_bytes > kMaxMessageBytes) return TooLarge(pieces);
  bytes.reserve(pieces.num_bytes);
  Visit(
      pieces, [&](std::string_view part) { bytes.append(part); },
      [&](const Tensor& tensor) { bytes.append(AsChars(Recipe::Transient(tensor).bytes())); });
  return bytes;
}

absl::Status ToProto(const Module& module, pb::ModelProto& model,
                     std::vector<Diagnostic>* warnings) {
  pb::ModelProto fresh;
  TENON_RETURN_IF_ERROR(Guard(
      kCannotExport, [&] { Export(module, fresh, WriteInlineTensor, {.warnings = warnings}); }));
  model = std::move(fresh);
  return absl::OkStatus();
}

}  // namespace tenon::onnx
