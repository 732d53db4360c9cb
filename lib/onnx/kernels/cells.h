#pragma once

// Moves elements without looking at them. Each is a cell of 1 to 16 bytes: its own bytes, a byte
// for one that is narrower, or a pointer for a string. So one loop serves every element type.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "lib/onnx/kernels/indexing.h"

namespace tenon::onnx::kernels {

// The cells of a tensor, which must outlive this and every Sink that copies from it.
class Source {
 public:
  explicit Source(const Tensor& tensor);
  Source(const Source&) = delete;
  Source(Source&&) = default;

  // Perhaps unaligned.
  const std::byte* at(int64_t index) const { return data_ + index * width_; }
  // Whether two runs are certainly the same. Equal strings in different places are not.
  bool Equal(int64_t a, int64_t b, int64_t count) const {
    return std::memcmp(at(a), at(b), count * width_) == 0;
  }

 private:
  int64_t width_;
  std::vector<std::byte> unpacked_;
  const std::byte* data_;
};

// A tensor that is being filled with cells of its element type. Each must be written.
class Sink {
 public:
  // A result, which is paid for here.
  Sink(Call& call, ElementType type, Shape shape);
  // A temporary that is no larger than an input or a result.
  Sink(ElementType type, Shape shape, Processor processor = {});

  const Shape& shape() const { return shape_; }
  int64_t size() const { return size_; }

  void Copy(int64_t to, const Source& source, int64_t from, int64_t count = 1) {
    if (count > 0) std::memcpy(data_ + to * width_, source.at(from), count * width_);
  }
  // Writes all cells: the one at a position of `shape` is `first + position . strides` of `source`.
  void CopyStrided(const Source& source, int64_t first, Shape shape, Shape strides);
  // Writes all cells with those of `parts`, which lie side by side along `axis`.
  void Join(const std::vector<const Tensor*>& parts, size_t axis);
  // Writes all cells with the first of `source`.
  void Fill(const Source& source) { CopyStrided(source, 0, {size_}, {0}); }
  // Writes all cells with zero bits, or the empty string.
  void Clear();
  Tensor Finish();

 private:
  void Allocate();

  Call* call_ = nullptr;
  Processor processor_;
  ElementType type_;
  Shape shape_;
  int64_t size_;
  int64_t width_ = 0;
  Tensor tensor_;
  std::vector<std::byte> unpacked_;
  std::byte* data_ = nullptr;
};

// Temporaries, for kernels that want their operands laid out differently. Both share the data
// where no element moves.
Tensor Permuted(const Tensor& tensor, Sizes permutation);
Tensor Expanded(const Tensor& tensor, const Shape& shape);

// The slices of `data` at `positions` along an axis, as a result of `shape`.
Tensor Take(Call& call, const Tensor& data, size_t axis, const Shape& positions, Shape shape);
// Permuted as a result.
Tensor Transposed(Call& call, const Tensor& tensor, Sizes permutation);

}  // namespace tenon::onnx::kernels
