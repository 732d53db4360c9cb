#include "lib/onnx/io/data_files.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <filesystem>

#include "lib/core/ir/source_files.h"
#include "lib/onnx/io/refusal.h"
#include "lib/onnx/io/text_format.h"
#include "lib/onnx/io/wire.h"
#include "tenon/onnx/keys.h"

namespace tenon::onnx {
namespace {

namespace fs = std::filesystem;

// Empty if there is no such file.
fs::path RealPath(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

bool IsInside(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

// Windows' separators and drives count too, so that a model means the same everywhere.
bool LeavesFolder(std::string_view location) {
  const std::vector<std::string_view> parts = absl::StrSplit(location, absl::ByAnyChar("/\\"));
  return parts[0].empty() || (parts[0].size() == 2 && parts[0][1] == ':') ||
         std::ranges::count(parts, "..") > 0;
}

fs::path RealFolderOf(const detail::FileWatch* model) {
  return model != nullptr ? fs::path(model->real_path()).parent_path() : fs::path();
}

}  // namespace

DataFiles::DataFiles(const InputFile* model, std::string folder)
    : model_(detail::FileWatch::Of(model)), folder_(std::move(folder)) {
  if (folder_.empty() && model_ != nullptr) {
    folder_ = fs::path(model_->name()).parent_path();
    if (folder_.empty()) folder_ = ".";
  }
}

std::shared_ptr<const InputFile> DataFiles::Open(const std::string& location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  const std::string what = "its data file " + Named(location);
  if (location.empty() || absl::StrContains(location, '\0')) {
    Refuse("its data is external, but has no usable location");
  }
  if (LeavesFolder(location)) {
    Refuse(what, " must be given relative to the model's folder, and without '..'");
  }
  if (folder_.empty()) Refuse(what, " cannot be found, as the model was not read from a folder");

  // In Hugging Face's cache, the model and its data are both links into one folder of blobs.
  const fs::path real_model_folder = RealFolderOf(model_);
  std::error_code error;
  fs::path path = fs::canonical(fs::path(folder_) / location, error);
  if (error && !real_model_folder.empty()) path = RealPath(real_model_folder / location);
  if (path.empty()) Refuse(what, " is missing from ", Named(folder_), ": ", error.message());
  if (!IsInside(path, RealPath(folder_)) && !IsInside(path, real_model_folder)) {
    Refuse(what, " is a link that leads out of the model's folder");
  }
  if (!fs::is_regular_file(path, error)) Refuse(what, " is not a regular file");
  absl::StatusOr<std::shared_ptr<const InputFile>> file = InputFile::Open(path);
  if (!file.ok()) Refuse(Printable(file.status().message()));
  in_order_.push_back(detail::FileWatch::Of(file->get()));
  return files_[location] = *std::move(file);
}

void DataFiles::Remember(Module& module) const {
  if (model_ != nullptr) model_->MarkAsModel();
  detail::AddSource(module, model_);
  if (files_.empty()) return;
  // A save replaces the model before its data. So if the model is still there, so was its data.
  if (model_ != nullptr && model_->WasReplaced()) {
    Refuse("the input changed while it was being read, so its data may be another model's");
  }
  for (detail::FileWatch* file : in_order_) detail::AddSource(module, file);
  module.Annotate(key::kDataFiles, Attribute::Custom(std::string(key::kDataFiles), ""));
}

bool HadExternalData(const Module& module) {
  return module.annotations().Find(key::kDataFiles) != nullptr;
}

std::vector<std::string> DataLocationsOf(const InputFile& model) {
  const FileFormat format = DetectFormat(model).value_or(FileFormat::kUnknown);
  if (format == FileFormat::kOnnx) return ScanDataLocations(model);
  if (format != FileFormat::kOnnxText) return {};
  const std::string text = DecodeText(model).value_or("");
  if (!absl::StrContains(text, "\"location\"")) return {};
  pb::ModelProto proto;
  Guard("", [&] { ParseText(text, proto); }).IgnoreError();
  return ScanDataLocations(*InputFile::FromBytes(proto.SerializeAsString(), model.name()));
}

std::vector<std::string> DataPathsOf(const InputFile& model) {
  std::vector<std::string> paths;
  if (!model.has_path()) return paths;
  for (const std::string& location : DataLocationsOf(model)) {
    fs::path path = fs::path(model.name()).parent_path() / location;
    if (RealPath(path).empty()) {
      const fs::path beside_target = RealFolderOf(detail::FileWatch::Of(&model)) / location;
      if (!RealPath(beside_target).empty()) path = beside_target;
    }
    paths.push_back(path == "-" ? "./-" : path);
  }
  return paths;
}

}  // namespace tenon::onnx
