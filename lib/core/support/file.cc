#include "tenon/support/file.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "lib/core/support/file_watch.h"
#include "lib/core/support/paths.h"
#include "lib/core/support/status_macros.h"

namespace tenon {
namespace {

// Smaller files are read: a model may have more data files than a process may have mappings.
constexpr size_t kMinMappedBytes = size_t{64} << 10;
// A stream is held in memory, so an endless one must be stopped.
constexpr size_t kMaxStreamBytes = size_t{2} << 30;

absl::Status ReadAll(int descriptor, std::string_view name, std::string& bytes) {
  constexpr size_t kStep = size_t{64} << 10;
  while (bytes.size() <= kMaxStreamBytes) {
    const size_t size = bytes.size();
    bytes.resize(size + kStep);
    const ssize_t count = read(descriptor, bytes.data() + size, kStep);
    if (count < 0 && errno != EINTR) return SystemError(name, "cannot read", errno);
    bytes.resize(size + std::max<ssize_t>(count, 0));
    if (count == 0) return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(absl::StrCat(name, ": a stream is limited to 2 GiB"));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const InputFile>> InputFile::Open(const std::string& path) {
  std::shared_ptr<InputFile> file(new InputFile);
  const bool is_stdin = path == "-";
  file->name_ = is_stdin ? "<stdin>" : path;
  const int descriptor = is_stdin ? STDIN_FILENO : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return SystemError(path, "cannot read", errno);
  const absl::Cleanup closer = [&] {
    if (!is_stdin) close(descriptor);
  };
  struct stat info{};
  if (fstat(descriptor, &info) != 0) return SystemError(file->name_, "cannot read", errno);
  if (S_ISDIR(info.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat(file->name_, ": is a folder, not a file"));
  }
  file->has_path_ = !is_stdin && S_ISREG(info.st_mode);
  if (file->has_path_) file->state_ = std::make_shared<detail::FileWatch>(path, descriptor, info);
  const auto size = static_cast<size_t>(info.st_size);
  if (file->has_path_ && size >= kMinMappedBytes) {
    const void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (start != MAP_FAILED) {
      file->bytes_ = {static_cast<const char*>(start), size};
      file->is_mapped_ = true;
      return file;
    }
    if (errno != ENODEV) return SystemError(path, "cannot map into memory", errno);
  }
  TENON_RETURN_IF_ERROR(ReadAll(descriptor, file->name_, file->buffer_));
  if (file->has_path_) {
    file->buffer_.shrink_to_fit();
    file->state_->End();
    TENON_RETURN_IF_ERROR(file->CheckUnchanged());
  }
  file->bytes_ = file->buffer_;
  return file;
}

std::shared_ptr<const InputFile> InputFile::FromBytes(std::string bytes, std::string name) {
  std::shared_ptr<InputFile> file(new InputFile);
  file->name_ = std::move(name);
  file->buffer_ = std::move(bytes);
  file->bytes_ = file->buffer_;
  return file;
}

InputFile::~InputFile() {
  if (!is_mapped_) return;
  state_->End();
  munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

absl::Status InputFile::CheckUnchanged() const {
  return has_path_ ? state_->Check() : absl::OkStatus();
}

void InputFile::Release(std::string_view part) const {
  const auto offset =
      reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(bytes_.data());
  if (!is_mapped_ || offset > bytes_.size() || part.size() > bytes_.size() - offset) return;
  // One fault can map all of a window, so whole windows go. A small part is worth that only where
  // a reader that goes from front to back leaves a window behind.
  constexpr uintptr_t kWindow = uintptr_t{2} << 20;
  constexpr size_t kLargePart = size_t{128} << 10;
  const auto base = reinterpret_cast<uintptr_t>(bytes_.data());
  const uintptr_t reach =
      base + offset + part.size() + (part.size() < kLargePart ? 0 : kWindow - 1);
  const uintptr_t first = std::max((base + offset) / kWindow * kWindow, base);
  const uintptr_t end = std::min(reach / kWindow * kWindow, base + bytes_.size());
  if (first < end) {
    madvise(const_cast<char*>(bytes_.data()) + (first - base), end - first, MADV_DONTNEED);
  }
}

}  // namespace tenon
