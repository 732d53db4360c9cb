#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "lib/onnx/kernels/call.h"

namespace tenon::onnx::kernels {

using Sizes = std::span<const int64_t>;

// Arithmetic on sizes and costs, which are not negative. It saturates, and no allowance covers a
// saturated cost.
inline constexpr int64_t kSaturated = std::numeric_limits<int64_t>::max();
inline int64_t Times(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? kSaturated : product;
}
inline int64_t Plus(int64_t a, int64_t b) {
  int64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? kSaturated : sum;
}
inline int64_t CeilDivide(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
int64_t Product(Sizes sizes);

// Declines a pad, stride or the like so large that the product of two could overflow.
int64_t Modest(int64_t value);

// An axis counted from the front.
size_t Axis(int64_t axis, size_t rank);
// The same for several, which must differ.
std::vector<size_t> Axes(Sizes axes, size_t rank);
// 0, 1, ..., count - 1.
Shape Iota(size_t count);
// A position counted from the front. One outside [-size, size) is undefined.
inline int64_t Position(int64_t index, int64_t size) {
  if (index < -size || index >= size) [[unlikely]] {
    Undefined("an index is out of range");
  }
  return index < 0 ? index + size : index;
}

inline Sizes Before(const Shape& shape, size_t axis) { return Sizes(shape).first(axis); }
inline Sizes From(const Shape& shape, size_t axis) { return Sizes(shape).subspan(axis); }
Shape Joined(Sizes a, Sizes b, Sizes c = {});

// A tensor seen as [outer, size, inner] around one axis. A lane is the elements along that axis.
struct Lanes {
  Lanes(const Shape& shape, size_t axis)
      : outer(Product(Before(shape, axis))),
        size(shape[axis]),
        inner(Product(From(shape, axis + 1))) {}
  int64_t count() const { return outer * inner; }
  // Where a lane begins; its elements are `inner` apart.
  int64_t start(int64_t lane) const { return lane / inner * size * inner + lane % inner; }

  int64_t outer;
  int64_t size;
  int64_t inner;
};

// Row-major, in elements.
Shape Strides(Sizes shape);
Shape BroadcastShapes(Sizes a, Sizes b);
// The strides that read a tensor of shape `from` as one of shape `to`.
Shape BroadcastStrides(Sizes from, Sizes to);

// Visits the positions of a shape in row-major order, with an offset for each list of strides.
//
//     for (Odometer at(shape, {strides}); !at.done(); at.Next()) use(data[at.offset()]);
class Odometer {
 public:
  explicit Odometer(Sizes shape, std::vector<Shape> strides = {});

  bool done() const { return done_; }
  void Next();
  // Goes to the position that is `count` steps from the first.
  void Seek(int64_t count);
  // Starts again after it is done.
  void Restart() { done_ = is_empty_; }
  int64_t operator[](size_t axis) const { return position_[axis]; }
  int64_t offset(size_t list = 0) const { return offsets_[list]; }

 private:
  Shape shape_;
  std::vector<Shape> strides_;
  Shape position_;
  Shape offsets_;
  bool is_empty_;
  bool done_;
};

// Drops axes of size 1 and merges neighbours that every list of strides walks as one, so that the
// innermost loop is as long as it can be. At least one axis remains.
void MergeAxes(Shape& shape, std::vector<Shape>& strides);

}  // namespace tenon::onnx::kernels
