#include "lib/core/support/paths.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

namespace tenon {
namespace {

constexpr int kMaxLinks = 40;

// Empty if `path` is no link.
std::string FollowOneLink(const std::string& path) {
  std::error_code error;
  const std::filesystem::path target = std::filesystem::read_symlink(path, error);
  return error ? "" : (FolderOf(path) / target).string();
}

bool IsStillAt(int descriptor, const std::string& path) {
  struct stat held{};
  struct stat there{};
  return fstat(descriptor, &held) == 0 && lstat(path.c_str(), &there) == 0 &&
         held.st_dev == there.st_dev && held.st_ino == there.st_ino;
}

// Another user's run must be able to open it too, and a folder such as /tmp refuses O_CREAT for a
// file of someone else's.
int OpenLockFile(const std::string& path) {
  constexpr int kFlags = O_RDWR | O_NOFOLLOW | O_CLOEXEC;
  while (true) {
    if (const int made = open(path.c_str(), kFlags | O_CREAT | O_EXCL, 0666); made >= 0) {
      fchmod(made, 0666);
      return made;
    }
    if (errno != EEXIST) return -1;
    const int found = open(path.c_str(), kFlags);
    if (found >= 0 || errno != ENOENT) return found;
  }
}

}  // namespace

absl::Status SystemError(std::string_view name, std::string_view action, int number) {
  return {absl::ErrnoToStatusCode(number),
          absl::StrCat(name, ": ", action, ": ", std::generic_category().message(number))};
}

std::string FolderOf(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

std::string FollowLinks(std::string path) {
  for (int i = 0; i < kMaxLinks; ++i) {
    std::string target = FollowOneLink(path);
    if (target.empty()) break;
    path = std::move(target);
  }
  return path;
}

std::optional<int> OutputStreamOf(const std::string& path) {
  if (path == "-") return STDOUT_FILENO;
  std::string step = path;
  for (int i = 0; i < kMaxLinks && !step.empty(); ++i, step = FollowOneLink(step)) {
    const std::string folder = FolderOf(step);
    std::error_code ignored;
    if (int descriptor = 0; absl::SimpleAtoi(step.substr(folder.size()), &descriptor) &&
                            std::filesystem::equivalent(folder + ".", "/proc/self/fd", ignored)) {
      return descriptor;
    }
  }
  return std::nullopt;
}

// The lock is on a file, since a network file system does not share one on a folder. Its holder
// deletes it, so whoever waited for it must start again.
FolderLock::FolderLock(const std::string& path) : file_(FolderOf(path) + ".tenon-lock") {
  while ((descriptor_ = OpenLockFile(file_)) >= 0) {
    const bool is_locked = flock(descriptor_, LOCK_EX) == 0;
    if (is_locked ? IsStillAt(descriptor_, file_) : errno != EINTR) return;
    close(descriptor_);
  }
}

FolderLock::~FolderLock() {
  if (descriptor_ < 0) return;
  unlink(file_.c_str());
  // A child that the host forked meanwhile has a copy of the descriptor.
  flock(descriptor_, LOCK_UN);
  close(descriptor_);
}

}  // namespace tenon
