#include "lib/onnx/kernels/cells.h"

#include <algorithm>
#include <string>
#include <utility>

namespace tenon::onnx::kernels {
namespace {

using StringCell = const std::string*;  // null for the empty string

int64_t CellWidth(ElementType type) {
  if (type == ElementType::kString) return sizeof(StringCell);
  if (BitWidth(type) == 0) DeclineType();
  return std::max(BitWidth(type) / 8, 1);
}

// Two axes of a strided copy. The target's columns are adjacent. All is counted in cells.
struct Plane {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t target_row = 0;
  int64_t source_row = 0;
  int64_t source_column = 0;
};

template <int64_t kWidth>
void CopyPlane(std::byte* target, const std::byte* source, Plane plane) {
  if (plane.source_column == 1) {
    for (int64_t row = 0; row < plane.rows; ++row) {
      std::memcpy(target + row * plane.target_row * kWidth,
                  source + row * plane.source_row * kWidth, plane.columns * kWidth);
    }
    return;
  }
  // In tiles, so that a transposition uses all of each cache line that it touches.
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

auto PlaneCopier(int64_t width) {
  switch (width) {
    case 1:
      return CopyPlane<1>;
    case 2:
      return CopyPlane<2>;
    case 4:
      return CopyPlane<4>;
    case 8:
      return CopyPlane<8>;
    default:
      return CopyPlane<16>;
  }
}

Tensor Permute(Call* payer, const Tensor& tensor, Sizes permutation) {
  Require(permutation.size() == tensor.rank());
  const Shape old_strides = Strides(tensor.shape());
  Shape shape;
  Shape strides;
  Shape long_axes;
  for (const size_t axis : Axes(permutation, tensor.rank())) {
    shape.push_back(tensor.shape()[axis]);
    strides.push_back(old_strides[axis]);
    if (shape.back() != 1) long_axes.push_back(static_cast<int64_t>(axis));
  }
  if (std::ranges::is_sorted(long_axes)) return tensor.Reshaped(shape);
  const ElementType type = tensor.element_type();
  Sink sink = payer != nullptr ? Sink(*payer, type, shape) : Sink(type, shape);
  sink.CopyStrided(Source(tensor), 0, shape, strides);
  return sink.Finish();
}

}  // namespace

Source::Source(const Tensor& tensor)
    : width_(CellWidth(tensor.element_type())), data_(tensor.bytes().data()) {
  const int bits = BitWidth(tensor.element_type());
  if (bits >= 8) return;
  const int64_t size = tensor.size();
  unpacked_.resize(size * width_);
  for (int64_t i = 0; i < size; ++i) {
    if (bits == 0) {
      const StringCell cell = &tensor.strings()[i];
      std::memcpy(&unpacked_[i * width_], static_cast<const void*>(&cell), sizeof(StringCell));
    } else {
      unpacked_[i] =
          data_[i * bits / 8] >> (i * bits % 8) & static_cast<std::byte>((1 << bits) - 1);
    }
  }
  data_ = unpacked_.data();
}

Sink::Sink(Call& call, ElementType type, Shape shape)
    : call_(&call), type_(type), shape_(std::move(shape)), size_(call.SpendOn(type, shape_)) {
  Allocate();
}

Sink::Sink(ElementType type, Shape shape)
    : type_(type), shape_(std::move(shape)), size_(Product(shape_)) {
  Allocate();
}

void Sink::Allocate() {
  width_ = CellWidth(type_);
  if (BitWidth(type_) < 8) {
    unpacked_.resize(size_ * width_);
    data_ = unpacked_.data();
  } else {
    auto [tensor, bytes] = Tensor::Allocate(type_, shape_);
    tensor_ = std::move(tensor);
    data_ = bytes.data();
  }
}

void Sink::CopyStrided(const Source& source, int64_t first, Shape shape, Shape strides) {
  if (size_ == 0) return;
  std::vector<Shape> lists;
  lists.push_back(std::move(strides));
  MergeAxes(shape, lists);
  lists.push_back(Strides(shape));
  const Shape& from = lists[0];
  const size_t last = shape.size() - 1;

  Plane plane{.columns = std::exchange(shape[last], 1), .source_column = from[last]};
  if (last > 0) {
    // The rows are the axis along which the source is adjacent, if there is one.
    const size_t axis = std::find(from.begin(), from.end() - 2, 1) - from.begin();
    plane.rows = std::exchange(shape[axis], 1);
    plane.source_row = from[axis];
    plane.target_row = lists[1][axis];
  }
  const auto copy = PlaneCopier(width_);
  for (Odometer at(shape, std::move(lists)); !at.done(); at.Next()) {
    copy(data_ + at.offset(1) * width_, source.at(first + at.offset(0)), plane);
  }
}

void Sink::Clear() {
  if (type_ == ElementType::kFloat8E8M0) DeclineType();  // It has no zero.
  std::fill_n(data_, size_ * width_, std::byte{0});
}

Tensor Sink::Finish() {
  if (tensor_) return tensor_;
  if (type_ == ElementType::kString) {
    std::vector<std::string> strings(size_);
    for (int64_t i = 0; i < size_; ++i) {
      StringCell cell = nullptr;
      std::memcpy(static_cast<void*>(&cell), data_ + i * width_, sizeof(StringCell));
      if (cell == nullptr) continue;
      if (call_ != nullptr) call_->Spend(std::ssize(*cell), std::ssize(*cell));
      strings[i] = *cell;
    }
    return Tensor::Strings(shape_, std::move(strings));
  }
  const int bits = BitWidth(type_);
  auto [tensor, bytes] = Tensor::Allocate(type_, shape_);
  std::ranges::fill(bytes, std::byte{0});
  for (int64_t i = 0; i < size_; ++i) bytes[i * bits / 8] |= data_[i] << (i * bits % 8);
  return tensor;
}

Tensor Permuted(const Tensor& tensor, Sizes permutation) {
  return Permute(nullptr, tensor, permutation);
}

Tensor Take(Call& call, const Tensor& data, size_t axis, const Shape& positions, Shape shape) {
  Sink sink(call, data.element_type(), std::move(shape));
  const Lanes lanes(data.shape(), axis);
  const Source source(data);
  for (int64_t outer = 0, to = 0; to < sink.size(); ++outer) {
    for (const int64_t position : positions) {
      sink.Copy(to, source, (outer * lanes.size + position) * lanes.inner, lanes.inner);
      to += lanes.inner;
    }
  }
  return sink.Finish();
}

Tensor Transposed(Call& call, const Tensor& tensor, Sizes permutation) {
  return Permute(&call, tensor, permutation);
}

Tensor Expanded(const Tensor& tensor, const Shape& shape) {
  const Shape strides = BroadcastStrides(tensor.shape(), shape);
  if (Product(shape) == tensor.size()) return tensor.Reshaped(shape);
  Sink sink(tensor.element_type(), shape);
  sink.CopyStrided(Source(tensor), 0, shape, strides);
  return sink.Finish();
}

}  // namespace tenon::onnx::kernels
