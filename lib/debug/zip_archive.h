#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::debug {

// An archive may unpack to this much more than its own size, so a small one cannot fill the memory.
inline constexpr uint64_t kMaxZipGrowth = uint64_t{1} << 30;

struct ZipEntry {
  std::string name;
  std::string bytes;
};

// All entries in their order, unpacked and checked against their checksums.
absl::StatusOr<std::vector<ZipEntry>> Unzip(std::string_view archive);

}  // namespace tenon::debug
