#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string>
#include <string_view>

namespace tenon {

// "NAME: cannot read: No such file or directory", for an `errno`.
absl::Status SystemError(std::string_view name, std::string_view action, int number);

// With the final slash; empty for a bare name.
std::string FolderOf(const std::string& path);

// Unlike realpath, it also follows a link to a file that does not exist yet.
std::string FollowLinks(std::string path);

// The open descriptor that the path of an output stands for, as "-", /dev/stdout and /dev/fd/1 do.
// Such a path is a link, and following it would replace the file that the stream appends to.
std::optional<int> OutputStreamOf(const std::string& path);

// While it lives, no other thread or process holds one for the folder of `path`. On a file system
// without locks, or a folder that cannot be written, it does nothing.
class FolderLock {
 public:
  explicit FolderLock(const std::string& path);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  std::string file_;
  int descriptor_ = -1;
};

}  // namespace tenon
