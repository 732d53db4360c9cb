#include "lib/onnx/io/save.h"

#include <filesystem>

#include "lib/core/ir/deferred_tensor.h"
#include "lib/core/ir/file_pieces.h"
#include "lib/core/ir/source_files.h"
#include "lib/core/support/output_file.h"
#include "lib/core/support/paths.h"
#include "lib/core/support/status_macros.h"
#include "lib/onnx/io/data_files.h"
#include "lib/onnx/io/data_place.h"
#include "lib/onnx/io/export.h"
#include "lib/onnx/io/text_format.h"
#include "lib/onnx/io/wire.h"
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
  WireWriter encoded;
  HeldTensors held;
};

// Runs `read`, which reads the module's tensors. If their files changed, that is the error.
absl::Status ReadingSources(const Module& module, absl::FunctionRef<void()> read) {
  TENON_RETURN_IF_ERROR(CheckSources(module));
  absl::Status status = Guard(kCannotExport, read);
  TENON_RETURN_IF_ERROR(CheckSources(module));
  return status;
}

absl::Status MakeSkeleton(const Module& module, std::vector<Diagnostic>* warnings,
                          Skeleton& skeleton) {
  return ReadingSources(module, [&] {
    skeleton.encoded = Export(
        module,
        [&](const Tensor& tensor, pb::TensorProto& proto) { skeleton.held.Write(tensor, proto); },
        {.warnings = warnings});
  });
}

absl::Status TooLarge(const Pieces& pieces) {
  return absl::ResourceExhaustedError(
      absl::StrCat(kCannotExport, "its ", pieces.num_bytes,
                   " bytes are past protobuf's limit of 2 GiB, so it needs external data"));
}

std::vector<FilePiece> Borrowed(const Pieces& pieces) {
  std::vector<FilePiece> borrowed;
  borrowed.reserve(pieces.all.size());
  for (const auto& piece : pieces.all) {
    std::visit([&](const auto& content) { borrowed.emplace_back(content); }, piece);
  }
  return borrowed;
}

class Saver {
 public:
  Saver(const Module& module, const Skeleton& skeleton, const SaveOptions& options, int threads)
      : module_(module),
        skeleton_(skeleton),
        options_(options),
        threads_(threads),
        total_(skeleton.held.num_bytes()) {}

  absl::Status SaveInline(const Pieces& pieces, const std::string& path) {
    TENON_ASSIGN_OR_RETURN(OutputFile file, Write(pieces, path, OutputFile::Links::kWriteThrough));
    TENON_RETURN_IF_ERROR(CheckSources(module_));
    return file.Commit();
  }

  // Returns the path of the data. The weights are written before the folder is locked, and named
  // after, when another save may have changed how many copies it takes.
  absl::StatusOr<std::string> SaveExternal(const std::string& path) {
    TENON_RETURN_IF_ERROR(OutputFile::Create(path, OutputFile::Links::kReplace).status());
    const auto copies_for = [](const DataPlace& place) {
      return place.interim_path.empty() ? 1 : 2;
    };
    for (DataPlace place = PlaceData(module_, path);;) {
      total_ = skeleton_.held.num_bytes() * copies_for(place);
      while (std::ssize(copies_) < copies_for(place)) TENON_RETURN_IF_ERROR(WriteData(place.path));
      const FolderLock lock(path);
      place = PlaceData(module_, path);
      if (std::ssize(copies_) < copies_for(place)) continue;
      TENON_RETURN_IF_ERROR(CommitPair(path, place));
      return place.path;
    }
  }

 private:
  // Two files cannot be replaced in one step. So where the old model needs the file that the data
  // will replace, the new one first points at a copy under another name:
  //
  //   interim data appears, the model switches to it, the data appears, the model switches to that
  //
  // Each step leaves a matching pair, and all is written before the first. The copy is no hard
  // link, because ONNX's loader refuses a data file that has two names.
  absl::Status CommitPair(const std::string& path, const DataPlace& place) {
    std::vector<std::string> data_paths = {place.path};
    if (!place.interim_path.empty()) data_paths.insert(data_paths.begin(), place.interim_path);
    std::vector<OutputFile> models;
    for (const std::string& data : data_paths) {
      const Pieces pieces = WithExternalData(skeleton_.encoded.bytes(), skeleton_.held,
                                             fs::path(data).filename().native(), offsets_);
      if (pieces.num_bytes > kMaxMessageBytes) return TooLarge(pieces);
      // The pair belongs in one folder, wherever a link at either path leads.
      TENON_ASSIGN_OR_RETURN(OutputFile model, Write(pieces, path, OutputFile::Links::kReplace));
      models.push_back(std::move(model));
    }
    TENON_RETURN_IF_ERROR(CheckSources(module_));
    std::error_code ignored;
    const std::string& permissions_of = fs::exists(place.path, ignored) ? place.path : path;
    for (size_t i = 0; i < models.size(); ++i) {
      TENON_RETURN_IF_ERROR(copies_[i].CommitAs(data_paths[i], permissions_of));
      TENON_RETURN_IF_ERROR(models[i].Commit());
    }
    if (!place.interim_path.empty()) fs::remove(place.interim_path, ignored);
    for (const std::string& leftover : place.leftovers) fs::remove(leftover, ignored);
    return absl::OkStatus();
  }

  absl::Status Fill(OutputFile& file, std::span<const FilePiece> pieces, int64_t size) {
    file.Reserve(size);
    TENON_RETURN_IF_ERROR(AppendPieces(file, pieces, threads_, [&](const Tensor& tensor) {
      done_ += NumBytes(tensor);
      if (options_.progress) options_.progress(done_, total_);
    }));
    return file.Flush(options_.wait_for_disk);
  }

  absl::StatusOr<OutputFile> Write(const Pieces& pieces, const std::string& path,
                                   OutputFile::Links links) {
    TENON_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path, links));
    TENON_RETURN_IF_ERROR(Fill(file, Borrowed(pieces), pieces.num_bytes));
    return file;
  }

  absl::Status WriteData(const std::string& beside) {
    TENON_ASSIGN_OR_RETURN(OutputFile file, OutputFile::CreateBeside(beside));
    const std::string zeros(kPageBytes, '\0');
    std::vector<FilePiece> pieces;
    int64_t size = 0;
    offsets_.clear();
    for (const Tensor& tensor : skeleton_.held.all()) {
      const int64_t alignment = NumBytes(tensor) >= kMinBytesOnPage ? kPageBytes : kVectorBytes;
      const int64_t padding = (alignment - size % alignment) % alignment;
      pieces.emplace_back(std::string_view(zeros).substr(0, padding));
      pieces.emplace_back(&tensor);
      offsets_.push_back(size + padding);
      size += padding + NumBytes(tensor);
    }
    TENON_RETURN_IF_ERROR(Fill(file, pieces, size));
    copies_.push_back(std::move(file));
    return absl::OkStatus();
  }

  const Module& module_;
  const Skeleton& skeleton_;
  const SaveOptions& options_;
  int threads_;
  int64_t total_;
  int64_t done_ = 0;
  // Of the external data, and where each tensor is in them.
  std::vector<OutputFile> copies_;
  std::vector<int64_t> offsets_;
};

absl::Status SaveText(const Module& module, const std::string& path, const SaveOptions& options) {
  if (options.external_data == ExternalData::kAlways) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": external data needs the format .onnx"));
  }
  TENON_ASSIGN_OR_RETURN(const std::string text,
                         Serialize(module, FileFormat::kOnnxText, options.warnings));
  TENON_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
  file.Append(text);
  TENON_RETURN_IF_ERROR(file.Flush(options.wait_for_disk));
  return file.Commit();
}

// Whether a data file can lie beside it: not so for standard output, a pipe or a device.
bool IsOrdinaryPath(const std::string& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  return !OutputStreamOf(path) &&
         (!fs::exists(status) || fs::is_regular_file(status) || fs::is_directory(status));
}

// A model may replace the model that it came from. A stream would change that in place.
absl::Status RequireNoSourceAt(const Module& module, const std::string& path) {
  const std::optional<int> stream = OutputStreamOf(path);
  const std::string target = stream ? absl::StrCat("/proc/self/fd/", *stream) : path;
  for (const auto& source : detail::SourcesOf(module)) {
    if ((source->is_model() && !stream) || !source->IsAt(target)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        path, ": cannot write: it is ", Named(source->name()), ", which holds data of the input"));
  }
  return absl::OkStatus();
}

// These give each tensor that refers to one of `held` its data.

void FillInData(const HeldTensors& held, pb::TensorProto& proto) {
  const std::optional<size_t> index = held.Find(proto);
  if (!index) return;
  proto.clear_external_data();
  proto.clear_data_location();
  proto.set_raw_data(std::string(AsChars(Recipe::Transient(held.all()[*index]).bytes())));
}

void FillInData(const HeldTensors& held, pb::GraphProto& graph);

void FillInData(const HeldTensors& held, Repeated<pb::NodeProto>& nodes) {
  for (pb::NodeProto& node : nodes) {
    for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) FillInData(held, *attribute.mutable_t());
      if (attribute.has_g()) FillInData(held, *attribute.mutable_g());
      for (pb::TensorProto& tensor : *attribute.mutable_tensors()) FillInData(held, tensor);
      for (pb::GraphProto& graph : *attribute.mutable_graphs()) FillInData(held, graph);
    }
  }
}

void FillInData(const HeldTensors& held, pb::GraphProto& graph) {
  for (pb::TensorProto& tensor : *graph.mutable_initializer()) FillInData(held, tensor);
  FillInData(held, *graph.mutable_node());
}

}  // namespace

absl::Status Save(const Module& module, const std::string& path, const SaveOptions& options) {
  return SaveOnThreads(module, path, options, 1);
}

absl::Status SaveOnThreads(const Module& module, const std::string& path,
                           const SaveOptions& options, int threads) {
  TENON_RETURN_IF_ERROR(RequireNoSourceAt(module, path));
  const FileFormat format =
      options.format != FileFormat::kUnknown ? options.format : FormatOfPath(path);
  if (format == FileFormat::kOnnxText) return SaveText(module, path, options);

  Skeleton skeleton;
  TENON_RETURN_IF_ERROR(MakeSkeleton(module, options.warnings, skeleton));
  const Pieces whole = WithInlineData(skeleton.encoded.bytes(), skeleton.held);
  const bool fits = whole.num_bytes <= kMaxMessageBytes;
  const bool is_auto = options.external_data == ExternalData::kAuto;
  const bool is_external =
      options.external_data == ExternalData::kAlways ||
      (is_auto && (!fits || (HadExternalData(module) && IsOrdinaryPath(path))));
  Saver saver(module, skeleton, options, threads);
  if (!is_external || skeleton.held.all().empty()) {
    return fits ? saver.SaveInline(whole, path) : TooLarge(whole);
  }
  if (!IsOrdinaryPath(path)) {
    return absl::InvalidArgumentError(
        absl::StrCat(kCannotExport, "external data needs an output that is a file in a folder"));
  }
  TENON_ASSIGN_OR_RETURN(const std::string data_path, saver.SaveExternal(path));
  const bool has_usual_name = data_path == path + ".data";
  if ((is_auto || !has_usual_name) && options.warnings != nullptr) {
    options.warnings->push_back(
        {.severity = Severity::kNote,
         .title =
             absl::StrCat("the weights are in ", Named(data_path), "; keep it beside the model"),
         .code = "external-data",
         .message = !has_usual_name ? "another model may need the file that has the usual name"
                    : fits ? "the input had external data too"
                           : "with them, the model would be past protobuf's limit of 2 GiB"});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Serialize(const Module& module, FileFormat format,
                                      std::vector<Diagnostic>* warnings) {
  std::string bytes;
  if (format == FileFormat::kOnnxText) {
    TENON_RETURN_IF_ERROR(ReadingSources(module, [&] { bytes = PrintText(module, warnings); }));
    return bytes;
  }
  Skeleton skeleton;
  TENON_RETURN_IF_ERROR(MakeSkeleton(module, warnings, skeleton));
  const Pieces pieces = WithInlineData(skeleton.encoded.bytes(), skeleton.held);
  if (pieces.num_bytes > kMaxMessageBytes) return TooLarge(pieces);
  bytes.reserve(pieces.num_bytes);
  for (const FilePiece& piece : Borrowed(pieces)) {
    if (const auto* tensor = std::get_if<const Tensor*>(&piece)) {
      const size_t start = bytes.size();
      bytes.resize(start + NumBytes(**tensor));
      TENON_RETURN_IF_ERROR(
          ReadPart(**tensor, 0, std::as_writable_bytes(std::span(bytes).subspan(start))));
    } else {
      bytes.append(std::get<std::string_view>(piece));
    }
  }
  TENON_RETURN_IF_ERROR(CheckSources(module));
  return bytes;
}

absl::Status ToProto(const Module& module, pb::ModelProto& model,
                     std::vector<Diagnostic>* warnings) {
  pb::ModelProto fresh;
  TENON_RETURN_IF_ERROR(ReadingSources(module, [&] {
    // A message in memory may be larger than protobuf could parse.
    HeldTensors held;
    Export(module, fresh,
           [&](const Tensor& tensor, pb::TensorProto& proto) { held.Write(tensor, proto); },
           {.warnings = warnings});
    FillInData(held, *fresh.mutable_graph());
    for (pb::FunctionProto& function : *fresh.mutable_functions()) {
      FillInData(held, *function.mutable_node());
    }
  }));
  model = std::move(fresh);
  return absl::OkStatus();
}

}  // namespace tenon::onnx
