#include "lib/onnx/io/data_place.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "lib/core/ir/source_files.h"
#include "lib/core/support/paths.h"
#include "lib/onnx/io/data_files.h"

namespace tenon::onnx {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDataSuffix = ".data";
constexpr std::string_view kInterimSuffix = ".interim-";

// Without a final `mark` and the number after it.
std::string_view WithoutNumber(std::string_view name, std::string_view mark) {
  std::string_view rest = name;
  while (!rest.empty() && absl::ascii_isdigit(rest.back())) rest.remove_suffix(1);
  return rest.size() < name.size() && absl::ConsumeSuffix(&rest, mark) ? rest : name;
}

bool IsDataName(std::string_view model_name, std::string_view name) {
  name = WithoutNumber(name, kInterimSuffix);
  return absl::ConsumeSuffix(&name, kDataSuffix) &&
         (name == model_name || WithoutNumber(name, ".") == model_name);
}

// A name that cannot even be looked up counts too: writing it will say what is wrong.
bool IsFree(const std::string& path) {
  std::error_code ignored;
  return !fs::exists(fs::symlink_status(path, ignored));
}

// After `cp` or `ln`, or an edit that was saved under another name, another model needs the data.
bool IsShared(const InputFile& model, const std::vector<std::string>& data_paths) {
  const fs::path path = model.name();
  std::error_code error;
  for (fs::directory_iterator entry(FolderOf(path) + ".", error); entry != fs::directory_iterator();
       entry.increment(error)) {
    const bool may_be_model = FormatOfPath(entry->path().native()) != FileFormat::kUnknown ||
                              entry->file_size(error) == model.bytes().size();
    if (entry->path().filename() == path.filename() || entry->is_symlink(error) ||
        !entry->is_regular_file(error) || !may_be_model) {
      continue;
    }
    const auto other = InputFile::Open(entry->path());
    if (!other.ok()) continue;
    for (const std::string& location : DataLocationsOf(**other)) {
      const std::string data = FolderOf(path) + fs::path(location).lexically_normal().native();
      if (std::ranges::count(data_paths, data) > 0) return true;
    }
  }
  return false;
}

// The paths, among those that Tenon gives, of the data that only the model at `model_path` needs.
// A symbolic link is replaced and not followed, so the model that it leads to stays.
std::vector<std::string> OwnData(const std::string& model_path) {
  std::error_code ignored;
  if (!fs::is_regular_file(fs::symlink_status(model_path, ignored))) return {};
  const auto model = InputFile::Open(model_path);
  if (!model.ok()) return {};
  std::vector<std::string> paths;
  for (const std::string& location : DataLocationsOf(**model)) {
    const std::string name = fs::path(location).lexically_normal();
    if (IsDataName(fs::path(model_path).filename().native(), name)) {
      paths.push_back(FolderOf(model_path) + name);
    }
  }
  return paths.empty() || IsShared(**model, paths) ? std::vector<std::string>() : paths;
}

}  // namespace

DataPlace PlaceData(const Module& module, const std::string& model_path) {
  const auto is_read = [&](const std::string& path) {
    return std::ranges::any_of(detail::SourcesOf(module),
                               [&](const auto& file) { return file->IsAt(path); });
  };
  // Another model that was read may share data with the one that is replaced.
  const bool replaces_input = is_read(model_path);
  const auto may_replace = [&](const std::string& path) {
    std::error_code ignored;
    return IsFree(path) || (fs::is_regular_file(path, ignored) && access(path.c_str(), W_OK) == 0 &&
                            (replaces_input || !is_read(path)));
  };
  const auto first_free = [](const auto& numbered) {
    int number = 0;
    while (!IsFree(numbered(number))) ++number;
    return numbered(number);
  };

  DataPlace place;
  const std::vector<std::string> own = OwnData(model_path);
  for (const std::string& path : own) {
    // A model that a killed save left with an interim file had the final name too.
    const std::string final_path(WithoutNumber(path, kInterimSuffix));
    if (final_path != path && may_replace(path)) place.leftovers.push_back(path);
    if (place.path.empty() && may_replace(final_path)) place.path = final_path;
  }
  if (place.path.empty()) {
    place.path = first_free([&](int number) {
      return absl::StrCat(model_path, number > 0 ? absl::StrCat(".", number) : "", kDataSuffix);
    });
  }
  if (std::ranges::count(own, place.path) > 0) {
    place.interim_path = first_free(
        [&](int number) { return absl::StrCat(place.path, kInterimSuffix, number + 1); });
  }
  return place;
}

bool IsDataNameFor(const std::string& model_path, const std::string& path) {
  std::error_code ignored;
  return IsDataName(fs::path(model_path).filename().native(), fs::path(path).filename().native()) &&
         fs::equivalent(FolderOf(model_path) + ".", FolderOf(path) + ".", ignored);
}

}  // namespace tenon::onnx
