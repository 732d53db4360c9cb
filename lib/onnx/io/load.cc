#include <absl/strings/numbers.h>

#include "lib/core/support/status_macros.h"
#include "lib/onnx/io/data_files.h"
#include "lib/onnx/io/hollow.h"
#include "lib/onnx/io/import.h"
#include "lib/onnx/io/load_hollow.h"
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

// `file` may be null.
std::unique_ptr<Module> ImportWithData(
    const InputFile* file, const LoadOptions& options,
    absl::FunctionRef<std::unique_ptr<Module>(TensorReader)> import_with) {
  DataFiles data_files(file, options.data_folder);
  std::unique_ptr<Module> module = import_with([&](const pb::TensorProto& proto) {
    return proto.data_location() == pb::TensorProto::EXTERNAL
               ? ReadExternalTensor(proto, data_files)
               : ReadInlineTensor(proto);
  });
  data_files.Remember(*module);
  return module;
}

std::unique_ptr<Module> ImportMessage(Context& context, const pb::ModelProto& model,
                                      const InputFile* file, const LoadOptions& options) {
  return ImportWithData(file, options, [&](TensorReader read_tensor) {
    return Import(context, model, read_tensor, options.warnings);
  });
}

using Importer =
    absl::FunctionRef<std::unique_ptr<Module>(const pb::ModelProto&, const BytesInPlace&)>;

absl::StatusOr<std::unique_ptr<Module>> ParseAndImport(const std::shared_ptr<const InputFile>& file,
                                                       Importer import_model) {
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
  TENON_RETURN_IF_ERROR(
      Guard(file->name() + ": ", [&] { module = import_model(model, in_place); }));
  return module;
}

absl::StatusOr<std::unique_ptr<Module>> LoadAnyForm(Context& context,
                                                    const std::shared_ptr<const InputFile>& file,
                                                    const LoadOptions& options) {
  if (DetectFormat(*file).value_or(FileFormat::kUnknown) != FileFormat::kOnnx) {
    return ParseAndImport(file, [&](const pb::ModelProto& model, const BytesInPlace&) {
      return ImportMessage(context, model, file.get(), options);
    });
  }
  std::unique_ptr<Module> module;
  TENON_RETURN_IF_ERROR(Guard(file->name() + ": ", [&] {
    module = ImportWithData(file.get(), options, [&](TensorReader read_tensor) {
      return ImportFile(context, file, read_tensor, options.warnings);
    });
  }));
  return module;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Module>> Load(Context& context,
                                             std::shared_ptr<const InputFile> file,
                                             const LoadOptions& options) {
  const std::shared_ptr<const InputFile> held = std::move(file);
  TENON_RETURN_IF_ERROR(held->CheckUnchanged());
  absl::StatusOr<std::unique_ptr<Module>> module = LoadAnyForm(context, held, options);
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
      Guard("", [&] { module = ImportMessage(context, model, nullptr, options); }));
  return module;
}

absl::StatusOr<std::unique_ptr<Module>> LoadWithoutDataFiles(
    Context& context, const std::shared_ptr<const InputFile>& file) {
  return ParseAndImport(file, [&](const pb::ModelProto& model, const BytesInPlace& in_place) {
    return ImportWithoutData(context, model, in_place);
  });
}

absl::StatusOr<std::unique_ptr<Module>> LoadOutline(Context& context,
                                                    const std::shared_ptr<const InputFile>& file) {
  return ParseAndImport(file, [&](const pb::ModelProto& model, const BytesInPlace&) {
    return ImportOutline(context, model);
  });
}

}  // namespace tenon::onnx
