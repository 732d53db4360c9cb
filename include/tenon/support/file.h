#pragma once

// Files as every reader and writer uses them. An error's message starts with the file's name.

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "tenon/support/error.h"
#include "tenon/support/tensor_owner.h"

namespace tenon {

namespace detail {
class FileWatch;
}

/// A file's bytes, mapped and not read. As the owner of a Tensor::View it keeps weights on disk.
/// The file may be replaced or deleted meanwhile, but not changed in place: see CheckUnchanged.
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
  /// The whole file. Valid as long as this object.
  std::string_view bytes() const { return bytes_; }
  /// Whether `name()` is a path in the file system.
  bool has_path() const { return has_path_; }
  /// An error if the file was changed in place, so that `bytes()` are not what they were. Reading
  /// past the end of one that shrank raises SIGBUS.
  absl::Status CheckUnchanged() const;
  /// Gives back the memory that reading `part` of `bytes()` took. It stays readable.
  void Release(std::string_view part) const;
  void Release(std::span<const std::byte> part) const override {
    Release(std::string_view(reinterpret_cast<const char*>(part.data()), part.size()));
  }

 private:
  friend struct detail::Access;
  InputFile() = default;

  // Null unless it has a path.
  std::shared_ptr<detail::FileWatch> state_;
  std::string name_;
  std::string buffer_;
  std::string_view bytes_;
  bool is_mapped_ = false;
  bool has_path_ = false;
};

/// Writes a file that appears whole or not at all, and keeps the permissions of the one that it
/// replaces. "-" is standard output.
absl::Status WriteFile(const std::string& path, std::string_view bytes);

/// The formats of models.
enum class FileFormat : uint8_t {
  kUnknown,
  kOnnx,         ///< .onnx
  kOnnxText,     ///< .onnxtxt
  kTir,          ///< .tir
  kTorchScript,  ///< .ir
};

/// What the extension says, in any letter case. This and DetectFormat are in tenon::onnx.
FileFormat FormatOfPath(std::string_view path);

/// What the file holds, by its first bytes, or else by its extension; never kUnknown. The error
/// says what a file that is no model is: empty, a Git LFS pointer, an HTML page, a checkpoint.
absl::StatusOr<FileFormat> DetectFormat(const InputFile& file);

/// The file as UTF-8 with LF line ends. It may have a byte order mark or CRLF, or be UTF-16.
absl::StatusOr<std::string> DecodeText(const InputFile& file);

}  // namespace tenon
