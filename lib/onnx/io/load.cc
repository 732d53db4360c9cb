#include <absl/strings/numbers.h>

#include "lib/core/support/status_macros.h"
#include "lib/core/support/zero_pages.h"
#include "lib/onnx/io/data_files.h"
#include "lib/onnx/io/import.h"
#include "lib/onnx/io/text_format.h"
#include "lib/onnx/io/wire.h"
#include "tenon/onnx/model_proto.h"

namespace tenon::onnx {
namespace {

uint64_t ReadByteCount(const pb::StringStringEntryProto& entry) {
  uint64_t count = 0;
  if (!absl::SimpleAtoi(entry.value(), &count)) {
    Refuse("the ", entry.key(), " of its external data, ", Named(entry.value()),
           ", is not a number of bytes");
  }
  return count;
}

Tensor ReadExternalTensor(const pb::TensorProto& proto, DataFiles& data_files) {
  const TensorHeader header(proto);
  const auto size = static_cast<uint64_t>(header.num_bytes);
  std::string location;
  uint64_t offset = 0;
  uint64_t length = 0;
  for (const pb::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = ReadByteCount(entry);
    if (entry.key() == "length") length = ReadByteCount(entry);
  }
  const std::shared_ptr<const InputFile> file = data_files.Open(location);
  const std::string_view bytes = file->bytes();
  if (bytes.starts_with("version https://git-lfs")) {
    Refuse("its data file ", Named(location), " is a Git LFS pointer; run `git lfs pull`");
  }
  if (length == 0) length = size;
  if (offset > bytes.size() || length > bytes.size() - offset) {
    Refuse("its ", length, " bytes at offset ", offset, " lie beyond the end of ", Named(location),
           ", which has ", bytes.size(), "; that file may be truncated");
  }
  return header.With(bytes.substr(offset, length), file);
}

Tensor StandInFor(const pb::TensorProto& proto) {
  const TensorHeader header(proto);
  // Inference would take the zeros for sizes.
  constexpr int64_t kMostSizes = 16;
  if (header.type == ElementType::kInt64 && CountElements(header.shape) <= kMostSizes) {
    Refuse("it is needed to infer shapes");
  }
  const auto zeros = std::make_shared<const ZeroPages>(header.num_bytes);
  return header.With(zeros->bytes(), zeros);
}

// `file` is what `in_place` points into, or null.
std::unique_ptr<Module> ImportWithData(Context& context, const pb::ModelProto& model,
                                       const std::shared_ptr<const InputFile>& file,
                                       const BytesInPlace& in_place, const LoadOptions& options,
                                       bool reads_data_files = true) {
  DataFiles data_files(file.get(), options.data_folder);
  const auto read_tensor = [&](const pb::TensorProto& proto) {
    if (proto.data_location() == pb::TensorProto::EXTERNAL) {
      return reads_data_files ? ReadExternalTensor(proto, data_files) : StandInFor(proto);
    }
    const auto found = in_place.find(&proto);
    return found != in_place.end() ? TensorHeader(proto).With(found->second, file)
                                   : ReadInlineTensor(proto);
  };
  std::unique_ptr<Module> module = Import(context, model, read_tensor, options.warnings);
  data_files.Remember(*module);
  return module;
}

absl::StatusOr<std::unique_ptr<Module>> ParseAndImport(Context& context,
                                                       const std::shared_ptr<const InputFile>& file,
                                                       const LoadOptions& options,
                                                       bool reads_data_files = true) {
  TENON_ASSIGN_OR_RETURN(const FileFormat format, DetectFormat(*file));
  google::protobuf::Arena arena;
  pb::ModelProto& model = *google::protobuf::Arena::Create<pb::ModelProto>(&arena);
  BytesInPlace in_place;
  if (format == FileFormat::kOnnx) {
    TENON_RETURN_IF_ERROR(Guard(file->name() + ": ", [&] { in_place = ParseModel(*file, model); }));
    file->Release(file->bytes());
  } else if (format == FileFormat::kOnnxText) {
    TENON_ASSIGN_OR_RETURN(const std::string text, DecodeText(*file));
    TENON_RETURN_IF_ERROR(Guard(file->name() + ":", [&] { ParseText(text, model); }));
  } else {
    return absl::InvalidArgumentError(
        absl::StrCat(file->name(), ": the file is ",
                     format == FileFormat::kTir ? "Tenon's text" : "TorchScript", ", not ONNX"));
  }
  std::unique_ptr<Module> module;
  TENON_RETURN_IF_ERROR(Guard(file->name() + ": ", [&] {
    module = ImportWithData(context, model, file, in_place, options, reads_data_files);
  }));
  return module;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Module>> Load(Context& context,
                                             std::shared_ptr<const InputFile> file,
                                             const LoadOptions& options) {
  const std::shared_ptr<const InputFile> held = std::move(file);
  TENON_RETURN_IF_ERROR(held->CheckUnchanged());
  absl::StatusOr<std::unique_ptr<Module>> module = ParseAndImport(context, held, options);
  TENON_RETURN_IF_ERROR(held->CheckUnchanged());
  return module;
}

absl::StatusOr<std::unique_ptr<Module>> Load(Context& context, const std::string& path,
                                             const LoadOptions& options) {
  TENON_ASSIGN_OR_RETURN(std::shared_ptr<const InputFile> file, InputFile::Open(path));
  return Load(context, std::move(file), options);
}

absl::StatusOr<std::unique_ptr<Module>> LoadBytes(Context& context, std::string bytes,
                                                  const LoadOptions& options) {
  return Load(context, InputFile::FromBytes(std::move(bytes), "<memory>"), options);
}

absl::StatusOr<std::unique_ptr<Module>> FromProto(Context& context, const pb::ModelProto& model,
                                                  const LoadOptions& options) {
  std::unique_ptr<Module> module;
  TENON_RETURN_IF_ERROR(
      Guard("", [&] { module = ImportWithData(context, model, nullptr, {}, options); }));
  return module;
}

absl::StatusOr<std::unique_ptr<Module>> LoadWithoutDataFiles(
    Context& context, const std::shared_ptr<const InputFile>& file) {
  return ParseAndImport(context, file, {}, /*reads_data_files=*/false);
}

}  // namespace tenon::onnx
