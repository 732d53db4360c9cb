#include "lib/core/support/file_watch.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <utility>

#include "lib/core/support/access.h"

namespace tenon::detail {
namespace {

bool SameTime(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

bool SameInode(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool SameSizeAndTime(const struct stat& a, const struct stat& b) {
  return a.st_size == b.st_size && SameTime(a.st_mtim, b.st_mtim);
}

// A model may have more data files than a process may have descriptors. Descriptors are handed out
// from the lowest, so the number of one tells how many are in use.
int KeepIfPlentiful(int descriptor) {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || std::cmp_greater(descriptor, limit.rlim_cur / 4)) {
    return -1;
  }
  return fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

std::string ResolveLinks(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::canonical(path, ignored);
}

}  // namespace

FileWatch::FileWatch(std::string name, int descriptor, const struct stat& info)
    : name_(std::move(name)),
      real_path_(ResolveLinks(name_)),
      opened_(info),
      descriptor_(KeepIfPlentiful(descriptor)) {}

FileWatch::~FileWatch() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::shared_ptr<FileWatch> FileWatch::Open(const std::string& path) {
  // Opening a pipe would disturb its writer.
  struct stat info{};
  if (stat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) return nullptr;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  auto watch =
      fstat(descriptor, &info) == 0 ? std::make_shared<FileWatch>(path, descriptor, info) : nullptr;
  close(descriptor);
  return watch;
}

FileWatch* FileWatch::Of(const TensorOwner* owner) {
  const auto* file = dynamic_cast<const InputFile*>(owner);
  return file != nullptr && file->has_path() ? &Access::state(*file) : nullptr;
}

// The number of a deleted file's inode is given to the next new file, so it alone proves nothing.
bool FileWatch::IsAt(const std::string& path) const {
  struct stat now{};
  return stat(path.c_str(), &now) == 0 &&
         ((SameInode(now, opened_) && SameSizeAndTime(now, opened_)) ||
          ResolveLinks(path) == real_path_);
}

bool FileWatch::WasReplaced() const {
  struct stat now{};
  return stat(real_path_.c_str(), &now) == 0 &&
         !(SameInode(now, opened_) && SameSizeAndTime(now, opened_));
}

bool FileWatch::HasChanged() const {
  struct stat now{};
  const auto is_at_its_path = [this](struct stat& there) {
    return stat(real_path_.c_str(), &there) == 0 && SameInode(there, opened_);
  };
  if (descriptor_ >= 0 ? fstat(descriptor_, &now) != 0 : !is_at_its_path(now)) return false;
  if (!SameSizeAndTime(now, opened_)) return true;
  // `cp -p` from a file of the same size and age leaves only the time of the inode's last change.
  // A new name, owner or mode sets that too.
  return !SameTime(now.st_ctim, opened_.st_ctim) && is_at_its_path(now) &&
         now.st_nlink == opened_.st_nlink && now.st_mode == opened_.st_mode &&
         now.st_uid == opened_.st_uid && now.st_gid == opened_.st_gid;
}

absl::Status FileWatch::ChangeError() const {
  return absl::AbortedError(absl::StrCat(name_, kInputChanged));
}

absl::Status FileWatch::Check() const {
  const std::scoped_lock lock(mutex_);
  has_changed_ = has_changed_ || (!has_ended_ && HasChanged());
  return has_changed_ ? ChangeError() : absl::OkStatus();
}

void FileWatch::End() {
  const std::scoped_lock lock(mutex_);
  has_changed_ = has_changed_ || (!has_ended_ && HasChanged());
  has_ended_ = true;
  if (descriptor_ >= 0) close(std::exchange(descriptor_, -1));
}

bool FileWatch::TryRead(size_t offset, std::span<char> into, absl::Status& status) const {
  // It stays open while the caller holds the file, so several threads may read at once.
  const int descriptor = [this] {
    const std::scoped_lock lock(mutex_);
    return descriptor_;
  }();
  if (descriptor < 0) return false;
  while (!into.empty() && status.ok()) {
    const ssize_t count = pread(descriptor, into.data(), into.size(), static_cast<off_t>(offset));
    if (count > 0) {
      offset += count;
      into = into.subspan(count);
    } else if (count == 0) {
      status = ChangeError();
    } else if (errno != EINTR) {
      status = absl::DataLossError(
          absl::StrCat(name_, ": cannot read: ", std::generic_category().message(errno)));
    }
  }
  return true;
}

absl::Status CopyBytes(const TensorOwner* owner, std::span<const std::byte> part, char* into) {
  if (part.empty()) return absl::OkStatus();
  if (const FileWatch* watch = FileWatch::Of(owner)) {
    const std::string_view all = static_cast<const InputFile*>(owner)->bytes();
    const size_t offset =
        reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(all.data());
    absl::Status status;
    if (offset < all.size() && watch->TryRead(offset, {into, part.size()}, status)) return status;
    if (status = watch->Check(); !status.ok()) return status;
  }
  std::memcpy(into, part.data(), part.size());
  if (owner != nullptr) owner->Release(part);
  return absl::OkStatus();
}

}  // namespace tenon::detail
