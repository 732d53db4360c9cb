#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/support/tensor_owner.h"

namespace tenon {

// An archive may unpack to this much more than its own size, so a small one cannot fill the memory.
inline constexpr uint64_t kMaxZipGrowth = uint64_t{1} << 30;

inline bool IsZipArchive(std::string_view bytes) { return bytes.starts_with("PK\3\4"); }

// Every entry that is read is checked against its checksum.
class ZipArchive {
 public:
  struct Entry {
    std::string name;
    uint64_t size;
    bool is_compressed;
  };

  // `bytes` must outlive it. Their owner, if any, is told of those that need not stay in memory.
  static absl::StatusOr<ZipArchive> Open(std::string_view bytes,
                                         const TensorOwner* owner = nullptr);
  ZipArchive(ZipArchive&&) noexcept;
  ZipArchive& operator=(ZipArchive&&) noexcept;
  ~ZipArchive();

  const std::vector<Entry>& entries() const { return entries_; }
  absl::StatusOr<std::string> Unpack(size_t index);
  // The part of the archive's bytes that holds an entry which is not compressed.
  absl::StatusOr<std::string_view> Locate(size_t index);

 private:
  struct State;
  ZipArchive();

  std::unique_ptr<State> state_;
  std::vector<Entry> entries_;
};

struct ZipEntry {
  std::string name;
  std::string bytes;
};

// All entries in their order.
absl::StatusOr<std::vector<ZipEntry>> Unzip(std::string_view archive);

}  // namespace tenon
