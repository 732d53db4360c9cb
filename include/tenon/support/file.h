#pragma once

// Files as every reader and writer uses them. An error's message starts with the file's name.

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "tenon/ir/tensor.h"

namespace tenon {

/// A file's bytes, mapped and not read. As the owner of a Tensor::View it keeps weights on disk.
/// The file may be replaced or deleted meanwhile, but not changed in place.
class InputFile final : public TensorOwner {
 public:
  /// "-" is standard input. What cannot be mapped, such as a pipe, is read into memory.
  static absl::StatusOr<std::shared_ptr<const InputFile>> Open(const std::string& path);
  /// Bytes that are in memory already. `name` stands for the path in messages.
  static std::shared_ptr<const InputFile> FromBytes(std::string bytes, std::string name);

  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile() override;

  /// The path, or "<stdin>".
  const std::string& name() const { return name_; }
  std::string_view bytes() const { return bytes_; }
  /// Whether `name()` is a path in the file system.
  bool has_path() const { return has_path_; }
  /// Gives back the memory that reading `part` of `bytes()` took. It stays readable.
  void Release(std::string_view part) const;

 private:
  InputFile() = default;

  std::string name_;
  std::string buffer_;
  std::string_view bytes_;
  bool is_mapped_ = false;
  bool has_path_ = false;
};

/// A file that appears whole or not at all: until Commit succeeds, what was at the path is
/// untouched. A replaced file keeps its permissions.
class OutputFile {
 public:
  /// What to do if the path is a symbolic link.
  enum class Links : uint8_t { kWriteThrough, kReplace };

  /// "-" is standard output. That, a device and a pipe are written directly.
  static absl::StatusOr<OutputFile> Create(const std::string& path,
                                           Links links = Links::kWriteThrough);

  OutputFile(OutputFile&&) noexcept;
  OutputFile& operator=(OutputFile&&) noexcept;
  /// Discards what was not committed.
  ~OutputFile();

  /// Says how large the file will be, which makes writing it faster.
  void Reserve(int64_t bytes);
  /// Buffered. The first failure is kept, and Commit returns it.
  void Append(std::string_view bytes);
  /// The tensor's bytes. Those of a mapped file do not stay resident.
  void Append(const Tensor& tensor);
  /// The bytes appended so far.
  int64_t size() const;
  /// The first failure so far.
  absl::Status status() const;
  /// Writes what is buffered. With `to_disk` it waits until the bytes would survive a power cut.
  absl::Status Flush(bool to_disk = false);
  /// Flushes, closes, and renames the file into place.
  absl::Status Commit();

 private:
  struct State;
  explicit OutputFile(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

/// Writes `bytes` through an OutputFile.
absl::Status WriteFile(const std::string& path, std::string_view bytes);

/// The formats of models.
enum class FileFormat : uint8_t {
  kUnknown,
  kOnnx,         ///< .onnx
  kOnnxText,     ///< .onnxtxt
  kTir,          ///< .tir
  kTorchScript,  ///< .ir
};

/// What the extension says, in any letter case.
FileFormat FormatOfPath(std::string_view path);

/// What the file holds, by its first bytes, or else by its extension; never kUnknown. The error
/// says what a file that is no model is: empty, a Git LFS pointer, an HTML page, a checkpoint.
absl::StatusOr<FileFormat> DetectFormat(const InputFile& file);

/// The file as UTF-8 with LF line ends. It may have a byte order mark or CRLF, or be UTF-16.
absl::StatusOr<std::string> DecodeText(const InputFile& file);

}  // namespace tenon
