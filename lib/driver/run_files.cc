#include "tenon/driver/run_files.h"

#include <absl/strings/str_cat.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "lib/core/ir/source_files.h"
#include "lib/core/support/paths.h"
#include "lib/core/support/status_macros.h"
#include "lib/onnx/io/data_files.h"
#include "lib/onnx/io/data_place.h"

namespace tenon {
namespace {

bool IsRead(FileRole role) { return role == FileRole::kInput || role == FileRole::kInputModel; }
bool IsOutput(FileRole role) { return role == FileRole::kOutput || role == FileRole::kOutputModel; }

// Only of a regular file: reading a pipe would use it up.
std::vector<std::string> DataPathsAt(const std::string& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) return {};
  const auto model = InputFile::Open(path);
  return model.ok() ? onnx::DataPathsOf(**model) : std::vector<std::string>();
}

}  // namespace

// Nothing is lost on a device, and on a pipe only when two outputs run into each other.
RunFiles::File RunFiles::Identify(FileRole role, const std::string& what, const std::string& path) {
  std::error_code ignored;
  File file{role, what, path, std::filesystem::absolute(path, ignored),
            IsRead(role) ? std::nullopt : OutputStreamOf(path)};
  const std::optional<int> descriptor = IsRead(role) && path == "-" ? STDIN_FILENO : file.stream;
  struct stat info{};
  if ((descriptor ? fstat(*descriptor, &info) : stat(path.c_str(), &info)) == 0) {
    if (S_ISREG(info.st_mode) || (IsOutput(role) && S_ISFIFO(info.st_mode))) {
      file.identity = {info.st_dev, info.st_ino};
      file.state = {info.st_size, info.st_ctim.tv_sec, info.st_ctim.tv_nsec};
    }
  } else if (IsOutput(role)) {
    const std::string target = FollowLinks(path);
    const std::string folder = FolderOf(target);
    if (stat((folder + ".").c_str(), &info) == 0) {
      file.identity = {info.st_dev, info.st_ino, target.substr(folder.size())};
    }
  }
  return file;
}

bool RunFiles::Collide(const File& written, const File& other) {
  if (written.role == FileRole::kOldData) return false;
  if (other.role == FileRole::kOutputModel && !other.stream && !written.stream &&
      (onnx::IsDataNameFor(other.absolute_path, written.absolute_path) ||
       onnx::IsDataNameFor(other.absolute_path, FollowLinks(written.absolute_path)))) {
    return true;
  }
  if (!written.identity || written.identity != other.identity) return false;
  if (written.role == FileRole::kOutputModel && other.role == FileRole::kInputModel &&
      !written.stream) {
    replaces_input_model_ = true;
    return false;
  }
  // Streams that share a file take turns in it.
  return !(written.stream && other.stream &&
           (written.role == FileRole::kLog || other.role == FileRole::kLog));
}

absl::Status RunFiles::AddOne(File file) {
  absl::Status status;
  const auto check = [&](const File& written, const File& other) {
    if (!Collide(written, other)) return;
    has_collision_ = true;
    log_hits_input_ |= written.stream == STDERR_FILENO && IsRead(other.role);
    const std::string name = written.role == FileRole::kLog ? "" : absl::StrCat(written.path, ": ");
    status.Update(absl::InvalidArgumentError(
        absl::StrCat(name, "cannot write: ", written.what, " would overwrite ",
                     written.identity == other.identity ? "" : "the data of ", other.what,
                     other.role == FileRole::kLog ? "" : absl::StrCat(", '", other.path, "'"))));
  };
  for (const File& other : written_) {
    check(other, file);
    if (!IsRead(file.role)) check(file, other);
  }
  if (!IsRead(file.role)) {
    for (const File& other : read_) check(file, other);
  }
  // An output that was refused is not written, and so is in nobody's way.
  if (!status.ok() && IsOutput(file.role)) return status;
  const std::scoped_lock lock(read_mutex_);
  (IsRead(file.role) ? read_ : written_).push_back(std::move(file));
  return status;
}

bool RunFiles::Has(const File& file) const {
  const bool is_read = IsRead(file.role);
  return std::ranges::any_of(is_read ? read_ : written_, [&](const File& other) {
    return other.role == file.role && other.path == file.path && other.identity == file.identity &&
           (is_read || other.what == file.what);
  });
}

absl::Status RunFiles::Add(FileRole role, const std::string& what, const std::string& path) {
  if (path.find('\0') != path.npos) {
    return absl::InvalidArgumentError(absl::StrCat("the path of ", what, " has a null character"));
  }
  // Writing an output has made it another file.
  for (File& output : written_) {
    if (output.stream) continue;
    output.identity = Identify(output.role, output.what, output.absolute_path).identity;
  }
  File file = Identify(role, what, path);
  if (Has(file)) return absl::OkStatus();
  absl::Status status = AddOne(std::move(file));
  if (!status.ok() && IsOutput(role)) return status;
  if (auto watch = IsRead(role) && path != "-" ? detail::FileWatch::Open(path) : nullptr) {
    if (role == FileRole::kInputModel) watch->MarkAsModel();
    watches_.push_back(std::move(watch));
  }
  // Even a model that will not load must keep its data.
  if (role == FileRole::kInputModel || role == FileRole::kOutputModel) {
    const FileRole data_role = IsRead(role) ? FileRole::kInput : FileRole::kOldData;
    if (path == "-" && !IsRead(role)) return status;
    for (const std::string& data : DataPathsAt(path == "-" ? "/proc/self/fd/0" : path)) {
      status.Update(AddOne(Identify(data_role, "the data of " + what, data)));
    }
  }
  return status;
}

absl::Status RunFiles::AddInputsOf(const Pipeline& pipeline) {
  for (const PipelineStep& step : pipeline) {
    TENON_RETURN_IF_ERROR(AddInputsOf(step.repeated));
    for (const auto& [name, value] : step.options) {
      if (value.kind() != AttributeKind::kString ||
          !(name.ends_with("file") || name.ends_with("path"))) {
        continue;
      }
      TENON_RETURN_IF_ERROR(Add(
          FileRole::kInput, absl::StrCat("the ", name, " of ", step.pass->name), value.AsString()));
    }
  }
  return absl::OkStatus();
}

absl::Status RunFiles::AddInputsOf(const Module& module) {
  std::set<std::pair<uint64_t, uint64_t>> known;
  for (const File& file : read_) {
    if (file.identity) known.emplace(file.identity->device, file.identity->inode);
  }
  for (const auto& source : detail::SourcesOf(module)) {
    if (source->is_model() || source->WasReplaced()) continue;
    File file = Identify(FileRole::kInput, "the data of the input", source->real_path());
    if (!file.identity || !known.emplace(file.identity->device, file.identity->inode).second) {
      continue;
    }
    TENON_RETURN_IF_ERROR(AddOne(std::move(file)));
  }
  return absl::OkStatus();
}

bool RunFiles::has_outputs() const { return std::ranges::any_of(written_, IsOutput, &File::role); }

bool RunFiles::HasChanged(const std::string& path) const {
  const File now = Identify(FileRole::kInput, "", path);
  const std::scoped_lock lock(read_mutex_);
  return now.identity && std::ranges::any_of(read_, [&](const File& then) {
           return then.identity == now.identity && then.state != now.state;
         });
}

bool RunFiles::Reads(const std::string& path) const {
  const File now = Identify(FileRole::kInput, "", path);
  const std::scoped_lock lock(read_mutex_);
  return now.identity && std::ranges::count(read_, now.identity, &File::identity) > 0;
}

void RunFiles::AddAsSources(Module& module) const {
  for (const auto& watch : watches_) detail::AddSource(module, watch.get());
}

bool IsStandardOutput(const std::string& path) { return OutputStreamOf(path) == STDOUT_FILENO; }

}  // namespace tenon
