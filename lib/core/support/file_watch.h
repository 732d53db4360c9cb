#pragma once

#include <absl/status/status.h>
#include <sys/stat.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "tenon/support/file.h"

namespace tenon::detail {

// Remembers a regular file that is being read, to tell whether a path leads to it and whether it
// was changed in place. Renaming, replacing or deleting it is no change: its bytes stay readable.
class FileWatch : public std::enable_shared_from_this<FileWatch> {
 public:
  // `info` is that of `descriptor`, which stays the caller's.
  FileWatch(std::string name, int descriptor, const struct stat& info);
  // Null unless the path leads to a regular file that can be read.
  static std::shared_ptr<FileWatch> Open(const std::string& path);
  // Null unless it is an InputFile with a path.
  static FileWatch* Of(const TensorOwner* owner);

  FileWatch(const FileWatch&) = delete;
  FileWatch& operator=(const FileWatch&) = delete;
  ~FileWatch();

  const std::string& name() const { return name_; }
  // With all links resolved, as they were when it was opened.
  const std::string& real_path() const { return real_path_; }
  // A model may be written over the model that it was read from, and over no other input.
  bool is_model() const { return is_model_; }
  void MarkAsModel() { is_model_ = true; }

  // Whether `path` leads to this file, or to what has taken its place.
  bool IsAt(const std::string& path) const;
  // Whether another file has taken its place.
  bool WasReplaced() const;
  // An error if the file has changed, or had when the watch ended.
  absl::Status Check() const;
  // Nothing will read the file any more, so later changes do not matter.
  void End();
  // Reads without the mapping, which would raise SIGBUS if the file had shrunk. False if the file
  // is not held open; if it is too short, `status` says that it changed.
  bool TryRead(size_t offset, std::span<char> into, absl::Status& status) const;

 private:
  bool HasChanged() const;
  absl::Status ChangeError() const;

  std::string name_;
  std::string real_path_;
  struct stat opened_;
  std::atomic<bool> is_model_ = false;

  // Tensors, and so the last use of a file, may be on any thread.
  mutable std::mutex mutex_;
  int descriptor_ = -1;
  bool has_ended_ = false;
  mutable bool has_changed_ = false;
};

// Follows a file's name in the error that says so.
inline constexpr std::string_view kInputChanged = ": the input changed while it was being read";

// Copies `part` of the bytes that `owner`, which may be null, keeps. If their file was cut short,
// that is an error and no signal.
absl::Status CopyBytes(const TensorOwner* owner, std::span<const std::byte> part, char* into);

}  // namespace tenon::detail
