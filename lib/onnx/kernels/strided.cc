#include "lib/onnx/kernels/strided.h"

#include <algorithm>
#include <tuple>
#include <utility>
#include <vector>

#include "lib/core/ir/deferred_tensor.h"
#include "lib/core/ir/tensor_bytes.h"
#include "lib/core/support/status_macros.h"
#include "lib/onnx/kernels/indexing.h"
#include "lib/onnx/kernels/planes.h"

namespace tenon::onnx::kernels {
namespace {

// How much of a source is at hand at a time: where it is mapped, and where it is copied, which
// takes less time than mapping it if most of it is needed.
constexpr int64_t kMappedSlabBytes = int64_t{8} << 20;
constexpr int64_t kCopiedSlabBytes = int64_t{512} << 10;
// Each part of a transposed weight takes a sweep over all of its source, so there should be few.
constexpr int64_t kFewSweeps = 16;
constexpr int64_t kLeastSweptBytes = int64_t{12} << 20;
constexpr int64_t kMostSweptBytes = int64_t{64} << 20;

// The cells of a strided copy, with their strides in the source and in the target.
struct CellBox {
  std::byte* target;
  const std::byte* source;
  Shape shape;
  Shape from;
  Shape to;
  int64_t width;
};

void CopyBox(CellBox box, Processor processor) {
  Shape& shape = box.shape;
  std::vector<Shape> lists;
  lists.push_back(std::move(box.from));
  lists.push_back(std::move(box.to));
  MergeAxes(shape, lists);
  if (lists[1].back() != 1) {
    // A plane's columns are adjacent in the target.
    shape.push_back(1);
    for (Shape& list : lists) list.push_back(1);
  }
  const Shape& from = lists[0];
  const Shape& to = lists[1];
  const size_t last = shape.size() - 1;
  // The rows are the axis along which the source is adjacent, if there is one.
  const size_t rows = last > 0 ? std::find(from.begin(), from.end() - 2, 1) - from.begin() : 0;
  // Threads divide the outermost axis that is long enough to divide evenly.
  constexpr int64_t kLongAxis = 64;
  const auto is_long = [](int64_t size) { return size >= kLongAxis; };
  auto divided = std::ranges::find_if(shape, is_long);
  if (divided == shape.end()) divided = std::ranges::max_element(shape);
  const size_t axis = divided - shape.begin();

  const auto copy_range = [&](int64_t begin, int64_t end) {
    Shape part = shape;
    part[axis] = end - begin;
    Plane plane{.columns = std::exchange(part[last], 1), .source_column = from[last]};
    if (last > 0) {
      plane.rows = std::exchange(part[rows], 1);
      plane.source_row = from[rows];
      plane.target_row = to[rows];
    }
    for (Odometer at(part, lists); !at.done(); at.Next()) {
      CopyPlane(box.target + (begin * to[axis] + at.offset(1)) * box.width,
                box.source + (begin * from[axis] + at.offset(0)) * box.width, plane, box.width,
                processor.instructions);
    }
  };
  ParallelFor(processor.threads, shape[axis], Product(shape) / shape[axis] * box.width, copy_range);
}

// From the box's first byte in the source to its last.
int64_t ReachOf(const CellBox& box) {
  int64_t last = 0;
  for (size_t i = 0; i < box.shape.size(); ++i) last += (box.shape[i] - 1) * box.from[i];
  return (last + 1) * box.width;
}

// Divides the box so that the source is read from front to back, about `slab_bytes` at a time.
absl::Status ForEachSlab(const CellBox& box, int64_t slab_bytes,
                         absl::FunctionRef<absl::Status(const CellBox&)> visit) {
  size_t axis = 0;
  for (size_t i = 0; i < box.shape.size(); ++i) {
    if (box.shape[i] > 1 && (box.shape[axis] == 1 || box.from[i] > box.from[axis])) axis = i;
  }
  // A slab should still fill whole cache lines of the target.
  const int64_t unit = box.to[axis] == 1 ? 16 : 1;
  const int64_t fitting = slab_bytes / std::max<int64_t>(box.from[axis] * box.width, 1);
  const int64_t step = std::max(fitting / unit * unit, unit);
  if (ReachOf(box) <= slab_bytes || step >= box.shape[axis]) return visit(box);
  for (int64_t begin = 0; begin < box.shape[axis]; begin += step) {
    CellBox slab = box;
    slab.shape[axis] = std::min(step, box.shape[axis] - begin);
    slab.target += begin * box.to[axis] * box.width;
    slab.source += begin * box.from[axis] * box.width;
    TENON_RETURN_IF_ERROR(ForEachSlab(slab, slab_bytes, visit));
  }
  return absl::OkStatus();
}

// Leaves nothing of the source resident.
absl::Status CopyBoxFrom(const Tensor& source, const CellBox& box, Processor processor) {
  if (ReachOf(box) > std::max(2 * Product(box.shape) * box.width, kCopiedSlabBytes)) {
    absl::Status status = ForEachSlab(box, kMappedSlabBytes, [&](const CellBox& slab) {
      CopyBox(slab, processor);
      ReleaseBytes(source, {slab.source, static_cast<size_t>(ReachOf(slab))});
      return absl::OkStatus();
    });
    ReleaseBytes(source);
    return status;
  }
  Tensor owner;
  std::span<std::byte> buffer;
  return ForEachSlab(box, kCopiedSlabBytes, [&](CellBox slab) {
    const int64_t reach = ReachOf(slab);
    if (reach > std::ssize(buffer)) {
      std::tie(owner, buffer) = Tensor::Allocate(ElementType::kUInt8, {reach});
    }
    absl::Status status =
        ReadPart(source, slab.source - source.bytes().data(), buffer.first(reach));
    slab.source = buffer.data();
    if (status.ok()) CopyBox(std::move(slab), processor);
    return status;
  });
}

// Fills `bytes` with the elements from `first` on, as a few boxes: each is the largest that starts
// where the last one ended.
absl::Status CopyStridedPart(const StridedCopy& copy, const Tensor& source, int64_t first,
                             std::span<std::byte> bytes) {
  const int64_t width = BitWidth(source.element_type()) / 8;
  const Shape to = Strides(copy.shape);
  for (int64_t count = std::ssize(bytes) / width; count > 0;) {
    CellBox box{bytes.data(), source.bytes().data(), copy.shape, copy.strides, to, width};
    for (size_t axis = 0; axis < to.size(); ++axis) {
      const int64_t index = first / to[axis] % copy.shape[axis];
      const bool takes_whole_slices = first % to[axis] == 0 && count >= to[axis];
      box.source += index * copy.strides[axis] * width;
      box.shape[axis] =
          takes_whole_slices ? std::min(count / to[axis], copy.shape[axis] - index) : 1;
      if (takes_whole_slices) break;
    }
    TENON_RETURN_IF_ERROR(CopyBoxFrom(source, box, {.instructions = copy.processor.instructions}));
    const int64_t done = Product(box.shape);
    first += done;
    count -= done;
    bytes = bytes.subspan(done * width);
  }
  return absl::OkStatus();
}

}  // namespace

void CopyStridedCells(std::byte* target, const std::byte* source, Shape shape, Shape strides,
                      int64_t width, Processor processor) {
  Shape to = Strides(shape);
  CopyBox({target, source, std::move(shape), std::move(strides), std::move(to), width}, processor);
}

Tensor StridedCopy::operator()(const Tensor& source) const {
  auto [tensor, bytes] = Tensor::Allocate(source.element_type(), shape);
  CopyStridedCells(bytes.data(), source.bytes().data(), shape, strides,
                   BitWidth(source.element_type()) / 8, processor);
  return tensor;
}

Tensor StridedCopy::Deferred(const Tensor& source) const {
  if (Recipe::Of(source) != nullptr) return Recipe::Defer(source, shape, *this);
  const auto copy_part = [copy = *this](const Tensor& mapped, int64_t first,
                                        std::span<std::byte> bytes) {
    return CopyStridedPart(copy, mapped, first, bytes);
  };
  return Recipe::Defer(
      source, shape, *this,
      {copy_part, std::clamp(NumBytes(source) / kFewSweeps, kLeastSweptBytes, kMostSweptBytes),
       /*only_rearranges=*/Product(shape) == source.size()});
}

}  // namespace tenon::onnx::kernels
