#include "lib/onnx/kernels/planes.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace tenon::onnx::kernels {
namespace {

// Any strides, a cell at a time. In tiles, so as to use all of each cache line that it touches.
template <int64_t kWidth>
void CopyCells(std::byte* target, const std::byte* source, Plane plane) {
  constexpr int64_t kTileRows = 64;
  const int64_t tile_columns = plane.source_column == 0 ? plane.columns : 16;
  for (int64_t top = 0; top < plane.rows; top += kTileRows) {
    const int64_t bottom = std::min(top + kTileRows, plane.rows);
    for (int64_t left = 0; left < plane.columns; left += tile_columns) {
      const int64_t count = std::min(tile_columns, plane.columns - left);
      for (int64_t row = top; row < bottom; ++row) {
        std::byte* to = target + (row * plane.target_row + left) * kWidth;
        const std::byte* from =
            source + (row * plane.source_row + left * plane.source_column) * kWidth;
        for (int64_t i = 0; i < count; ++i) {
          std::memcpy(to + i * kWidth, from + i * plane.source_column * kWidth, kWidth);
        }
      }
    }
  }
}

// Transposes a square of cells in registers, one line of it to each. Interleaving the upper half of
// the lines with the lower moves one bit of each cell's line number into its lane number, and one
// the other way; so doing that once for each bit swaps the two.
template <class Cell, size_t... kLane>
[[gnu::always_inline]] inline void TransposeSquare(std::byte* target, int64_t target_step,
                                                   const std::byte* source, int64_t source_step,
                                                   std::index_sequence<kLane...> /*lanes*/) {
  constexpr size_t kSide = sizeof...(kLane);
  constexpr size_t kHalf = kSide / 2;
  using Line [[gnu::vector_size(kSide * sizeof(Cell))]] = Cell;
  Line lines[kSide];
  (std::memcpy(&lines[kLane], source + kLane * source_step, sizeof(Line)), ...);
#pragma GCC unroll 4
  for (size_t bit = 1; bit < kSide; bit *= 2) {
    const Line old[] = {lines[kLane]...};
#pragma GCC unroll 8
    for (size_t i = 0; i < kHalf; ++i) {
      const Line upper = old[i];
      const Line lower = old[i + kHalf];
      lines[2 * i] = __builtin_shufflevector(upper, lower, (kLane / 2 + kLane % 2 * kSide)...);
      lines[2 * i + 1] =
          __builtin_shufflevector(upper, lower, (kHalf + kLane / 2 + kLane % 2 * kSide)...);
    }
  }
  (std::memcpy(target + kLane * target_step, &lines[kLane], sizeof(Line)), ...);
}

// No plane that is transposed in squares is narrower than this, so that any square fits.
constexpr int64_t kLargestSide = 16;

// For a source whose rows are adjacent. The last square of each direction overlaps the one before.
template <class Cell, int64_t kSide>
[[gnu::always_inline]] inline void TransposeSquares(std::byte* target, const std::byte* source,
                                                    Plane plane) {
  constexpr int64_t kWidth = sizeof(Cell);
  constexpr int64_t kTileRows = 64;
  constexpr int64_t kTileColumns = 256;
  for (int64_t top = 0; top < plane.rows; top += kTileRows) {
    const int64_t bottom = std::min(top + kTileRows, plane.rows);
    for (int64_t left = 0; left < plane.columns; left += kTileColumns) {
      const int64_t right = std::min(left + kTileColumns, plane.columns);
      for (int64_t y = top; y < bottom; y += kSide) {
        for (int64_t x = left; x < right; x += kSide) {
          const int64_t row = std::min(y, plane.rows - kSide);
          const int64_t column = std::min(x, plane.columns - kSide);
          // The processor does not follow so many lines at once by itself.
          const int64_t next_row = std::min(row + kTileRows, plane.rows - 1);
          for (int64_t i = column; i < column + kSide; ++i) {
            __builtin_prefetch(source + (next_row + i * plane.source_column) * kWidth, 0, 2);
          }
          TransposeSquare<Cell>(target + (row * plane.target_row + column) * kWidth,
                                plane.target_row * kWidth,
                                source + (row + column * plane.source_column) * kWidth,
                                plane.source_column * kWidth, std::make_index_sequence<kSide>());
        }
      }
    }
  }
}

template <class Cell>
void CopyOrTranspose(std::byte* target, const std::byte* source, const Plane& plane,
                     InstructionSet instructions) {
  if (plane.source_row != 1 || std::min(plane.rows, plane.columns) < kLargestSide) {
    return CopyCells<sizeof(Cell)>(target, source, plane);
  }
  RunOn(instructions, [=](auto vector_bytes) {
    constexpr int64_t kSide = std::min<int64_t>(vector_bytes / sizeof(Cell), kLargestSide);
    TransposeSquares<Cell, kSide>(target, source, plane);
  });
}

}  // namespace

void CopyPlane(std::byte* target, const std::byte* source, const Plane& plane, int64_t width,
               InstructionSet instructions) {
  if (plane.source_column == 1) {
    for (int64_t row = 0; row < plane.rows; ++row) {
      std::memcpy(target + row * plane.target_row * width, source + row * plane.source_row * width,
                  plane.columns * width);
    }
    return;
  }
  switch (width) {
    case 1:
      return CopyOrTranspose<uint8_t>(target, source, plane, instructions);
    case 2:
      return CopyOrTranspose<uint16_t>(target, source, plane, instructions);
    case 4:
      return CopyOrTranspose<uint32_t>(target, source, plane, instructions);
    case 8:
      return CopyOrTranspose<uint64_t>(target, source, plane, instructions);
    default:
      return CopyCells<16>(target, source, plane);
  }
}

}  // namespace tenon::onnx::kernels
