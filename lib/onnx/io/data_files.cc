#include "lib/onnx/io/data_files.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <filesystem>

#include "lib/onnx/io/keys.h"
#include "lib/onnx/io/refusal.h"

namespace tenon::onnx {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kInterimSuffix = ".interim-";

// Where a module was read from, with all links resolved. It rides in an annotation's parsed value,
// so that it is cloned and never printed.
struct Origin {
  std::string model;
  std::vector<std::string> data;
};

const Origin* OriginOf(const Module& module) {
  const Attribute* note = module.annotations().Find(key::kDataFiles);
  if (note == nullptr || note->kind() != AttributeKind::kCustom ||
      note->custom_kind() != key::kDataFiles) {
    return nullptr;
  }
  return static_cast<const Origin*>(note->custom_parsed());
}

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

bool IsSource(const Origin& origin, const std::string& model_path) {
  std::error_code ignored;
  return !fs::is_symlink(model_path, ignored) && !origin.model.empty() &&
         RealPath(model_path) == origin.model;
}

}  // namespace

DataFiles::DataFiles(std::string model_path, std::string folder)
    : model_path_(std::move(model_path)), folder_(std::move(folder)) {
  if (folder_.empty() && !model_path_.empty()) {
    folder_ = fs::path(model_path_).parent_path();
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
  const fs::path real_model_folder = RealPath(model_path_).parent_path();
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
  real_paths_.push_back(path);
  return files_[location] = *std::move(file);
}

void DataFiles::Remember(Module& module) const {
  if (files_.empty()) return;
  module.Annotate(key::kDataFiles, Attribute::Custom(std::string(key::kDataFiles), "",
                                                     std::make_shared<const Origin>(Origin{
                                                         RealPath(model_path_), real_paths_})));
}

bool HadExternalData(const Module& module) {
  return module.annotations().Find(key::kDataFiles) != nullptr;
}

bool IsSourceData(const Module& module, const std::string& path) {
  const Origin* origin = OriginOf(module);
  return origin != nullptr && std::ranges::count(origin->data, RealPath(path).string()) > 0;
}

std::string DataPathFor(const Module& module, const std::string& model_path) {
  std::string path = model_path + ".data";
  const Origin* origin = OriginOf(module);
  if (origin == nullptr || IsSource(*origin, model_path)) return path;
  for (int attempt = 1; IsSourceData(module, path); ++attempt) {
    path = absl::StrCat(model_path, ".", attempt, ".data");
  }
  return path;
}

std::string InterimPathFor(const std::string& data_path) {
  for (int attempt = 1;; ++attempt) {
    std::string path = absl::StrCat(data_path, kInterimSuffix, attempt);
    std::error_code ignored;
    if (!fs::exists(fs::symlink_status(path, ignored))) return path;
  }
}

void RemoveInterimFiles(const Module& module, const std::string& model_path) {
  const Origin* origin = OriginOf(module);
  if (origin == nullptr || !IsSource(*origin, model_path)) return;
  const std::string prefix = absl::StrCat(origin->model, ".data", kInterimSuffix);
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(fs::path(prefix).parent_path(), ignored)) {
    if (entry.path().native().starts_with(prefix)) fs::remove(entry.path(), ignored);
  }
}

}  // namespace tenon::onnx
