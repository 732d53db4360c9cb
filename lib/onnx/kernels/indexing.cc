#include "lib/onnx/kernels/indexing.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tenon::onnx::kernels {

int64_t Product(Sizes sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, Times);
}

int64_t Modest(int64_t value) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  if (value < -kLimit || value > kLimit) Decline("a size or an offset is too large");
  return value;
}

size_t Axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  Require(axis >= -count && axis < count);
  return axis < 0 ? axis + count : axis;
}

std::vector<size_t> Axes(Sizes axes, size_t rank) {
  std::vector<size_t> result;
  for (const int64_t given : axes) {
    const size_t axis = Axis(given, rank);
    Require(std::ranges::find(result, axis) == result.end());
    result.push_back(axis);
  }
  return result;
}

Shape Iota(size_t count) {
  Shape result(count);
  std::iota(result.begin(), result.end(), 0);
  return result;
}

Shape Joined(Sizes a, Sizes b, Sizes c) {
  Shape result;
  result.reserve(a.size() + b.size() + c.size());
  for (const Sizes part : {a, b, c}) result.insert(result.end(), part.begin(), part.end());
  return result;
}

Shape Strides(Sizes shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride = Times(stride, shape[axis]);
  }
  return strides;
}

Shape BroadcastShapes(Sizes a, Sizes b) {
  if (a.size() < b.size()) std::swap(a, b);
  Shape result(a.begin(), a.end());
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = result[a.size() - b.size() + i];
    Require(size == b[i] || size == 1 || b[i] == 1);
    if (size == 1) size = b[i];
  }
  return result;
}

Shape BroadcastStrides(Sizes from, Sizes to) {
  Require(from.size() <= to.size());
  Shape strides(to.size());
  int64_t stride = 1;
  for (size_t i = from.size(); i-- > 0;) {
    const size_t axis = to.size() - from.size() + i;
    Require(from[i] == to[axis] || from[i] == 1);
    strides[axis] = from[i] == 1 ? 0 : stride;
    stride = Times(stride, from[i]);
  }
  return strides;
}

Odometer::Odometer(Sizes shape, std::vector<Shape> strides)
    : shape_(shape.begin(), shape.end()),
      strides_(std::move(strides)),
      position_(shape.size()),
      offsets_(strides_.size()),
      is_empty_(Product(shape) == 0),
      done_(is_empty_) {}

void Odometer::Next() {
  for (size_t axis = shape_.size(); axis-- > 0;) {
    const int64_t step = position_[axis] + 1 < shape_[axis] ? 1 : -position_[axis];
    position_[axis] += step;
    for (size_t i = 0; i < strides_.size(); ++i) offsets_[i] += step * strides_[i][axis];
    if (step == 1) return;
  }
  done_ = true;
}

void Odometer::Seek(int64_t count) {
  if (is_empty_) return;
  for (size_t axis = shape_.size(); axis-- > 0; count /= shape_[axis]) {
    const int64_t step = count % shape_[axis] - position_[axis];
    position_[axis] += step;
    for (size_t i = 0; i < strides_.size(); ++i) offsets_[i] += step * strides_[i][axis];
  }
  done_ = count > 0;
}

void MergeAxes(Shape& shape, std::vector<Shape>& strides) {
  size_t kept = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const auto continues = [&](const Shape& list) {
      return list[kept - 1] == list[axis] * shape[axis];
    };
    if (kept > 0 && std::ranges::all_of(strides, continues)) {
      shape[kept - 1] *= shape[axis];
    } else {
      shape[kept++] = shape[axis];
    }
    for (Shape& list : strides) list[kept - 1] = list[axis];
  }
  shape.resize(kept);
  for (Shape& list : strides) list.resize(kept);
  if (kept == 0) {
    shape.push_back(1);
    for (Shape& list : strides) list.push_back(1);
  }
}

}  // namespace tenon::onnx::kernels
