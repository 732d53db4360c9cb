#include "lib/onnx/kernels/cells.h"

#include <algorithm>
#include <string>
#include <utility>

#include "lib/core/ir/deferred_tensor.h"
#include "lib/onnx/kernels/strided.h"

namespace tenon::onnx::kernels {
namespace {

using StringCell = const std::string*;  // null for the empty string

int64_t CellWidth(ElementType type) {
  if (type == ElementType::kString) return sizeof(StringCell);
  if (BitWidth(type) == 0) DeclineType();
  return std::max(BitWidth(type) / 8, 1);
}

Tensor DeferPermuted(const Tensor& tensor, const std::vector<size_t>& axes, const Shape& shape,
                     Processor processor) {
  // Two strided copies in a row are one.
  const Recipe* recipe = Recipe::Of(tensor);
  const StridedCopy* earlier =
      recipe != nullptr ? recipe->compute().target<StridedCopy>() : nullptr;
  const bool joins = earlier != nullptr && earlier->shape == tensor.shape();
  const Shape old_strides = joins ? earlier->strides : Strides(tensor.shape());
  StridedCopy copy{shape, {}, processor};
  for (const size_t axis : axes) copy.strides.push_back(old_strides[axis]);
  return copy.Deferred(joins ? recipe->source() : tensor);
}

Tensor Permute(Call* payer, const Tensor& tensor, Sizes permutation) {
  Require(permutation.size() == tensor.rank());
  const Shape old_strides = Strides(tensor.shape());
  Shape shape;
  Shape strides;
  Shape long_axes;
  const std::vector<size_t> axes = Axes(permutation, tensor.rank());
  for (const size_t axis : axes) {
    shape.push_back(tensor.shape()[axis]);
    strides.push_back(old_strides[axis]);
    if (shape.back() != 1) long_axes.push_back(static_cast<int64_t>(axis));
  }
  if (std::ranges::is_sorted(long_axes)) return tensor.Reshaped(shape);
  const ElementType type = tensor.element_type();
  if (payer != nullptr && Recipe::IsWorthIt(tensor)) {
    payer->SpendOn(type, shape);
    return DeferPermuted(tensor, axes, shape, payer->processor());
  }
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
    : call_(&call),
      processor_(call.processor()),
      type_(type),
      shape_(std::move(shape)),
      size_(call.SpendOn(type, shape_)) {
  Allocate();
}

Sink::Sink(ElementType type, Shape shape, Processor processor)
    : processor_(processor), type_(type), shape_(std::move(shape)), size_(Product(shape_)) {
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

void Sink::Join(const std::vector<const Tensor*>& parts, size_t axis) {
  const Lanes whole(shape_, axis);
  int64_t start = 0;
  for (const Tensor* part : parts) {
    if (part->size() == 0) continue;
    const Source source(*part);
    const int64_t run = part->shape()[axis] * whole.inner;
    for (int64_t outer = 0; outer < whole.outer; ++outer) {
      Copy(outer * whole.size * whole.inner + start, source, outer * run, run);
    }
    start += run;
  }
}

void Sink::CopyStrided(const Source& source, int64_t first, Shape shape, Shape strides) {
  if (size_ == 0) return;
  CopyStridedCells(data_, source.at(first), std::move(shape), std::move(strides), width_,
                   processor_);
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
