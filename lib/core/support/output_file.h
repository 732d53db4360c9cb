#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "tenon/support/tensor_owner.h"

namespace tenon {

// A file that appears whole or not at all: until Commit succeeds, what was at the path is
// untouched. A replaced file keeps its permissions.
class OutputFile {
 public:
  // What to do if the path is a symbolic link.
  enum class Links : uint8_t { kWriteThrough, kReplace };

  // "-" is standard output. Such a stream, a device and a pipe are written directly.
  static absl::StatusOr<OutputFile> Create(const std::string& path,
                                           Links links = Links::kWriteThrough);

  // A file in the folder of `path`, which CommitAs will name.
  static absl::StatusOr<OutputFile> CreateBeside(const std::string& path);

  OutputFile(OutputFile&&) noexcept;
  OutputFile& operator=(OutputFile&&) noexcept;
  // Discards what was not committed.
  ~OutputFile();

  // Says how large the file will be, which makes writing it faster.
  void Reserve(int64_t bytes);
  // Buffered. The first failure is kept, and Commit returns it.
  void Append(std::string_view bytes);
  // Bytes that `owner` keeps, which may be null. Those of a mapped file do not stay resident.
  void Append(std::span<const std::byte> bytes, const TensorOwner* owner);
  // Makes the file fail as a write with this `errno` would.
  void Fail(int error);
  // The bytes appended so far.
  int64_t size() const;
  // The first failure so far.
  absl::Status status() const;
  // Writes what is buffered. With `to_disk` it waits until the bytes would survive a power cut.
  absl::Status Flush(bool to_disk = false);
  // Flushes, closes, and renames the file into place.
  absl::Status Commit();
  // For a file from CreateBeside. It replaces whatever is at `path`, and takes the permissions of
  // the file at `like`, if there is one.
  absl::Status CommitAs(const std::string& path, const std::string& like);

 private:
  struct State;
  explicit OutputFile(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tenon
