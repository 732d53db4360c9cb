#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tenon::cli {

using Table = std::vector<std::vector<std::string>>;

// Aligns the first `left_columns` to the left, and the others to the right.
std::string FormatTable(const Table& rows, size_t left_columns = 1);

// "12,345", "1.5 MB", "0.42 ms".
std::string FormatCount(int64_t count);
std::string FormatBytes(int64_t bytes);
std::string FormatSeconds(double seconds);

}  // namespace tenon::cli
