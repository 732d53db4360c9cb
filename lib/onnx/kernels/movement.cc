// Operators that rearrange, repeat, cut or pad elements of any type.

#include <algorithm>
#include <limits>

#include "lib/onnx/kernels/amendments.h"
#include "lib/onnx/kernels/cells.h"

namespace tenon::onnx::kernels {
namespace {

// The result of `shape` that reads `data` from `first` on, by `strides` along the axes `walk`.
Tensor Strided(Call& call, const Tensor& data, const Shape& shape, int64_t first, const Shape& walk,
               const Shape& strides) {
  Sink sink(call, data.element_type(), shape);
  sink.CopyStrided(Source(data), first, walk, strides);
  return sink.Finish();
}

void Transpose(Call& call) {
  Shape reversed = Iota(call.input().rank());
  std::ranges::reverse(reversed);
  const Shape permutation = call.Ints("perm").value_or(reversed);
  Require(std::ranges::all_of(permutation, [](int64_t axis) { return axis >= 0; }));
  call.SetOutput(Transposed(call, call.input(), permutation));
}

void Expand(Call& call) {
  const Tensor& data = call.input();
  const Shape target = call.RequiredInts("shape", 1);
  Require(std::ranges::all_of(target, [](int64_t size) { return size >= 0; }));
  const Shape shape = BroadcastShapes(data.shape(), target);
  if (data.size() == 0 || Product(shape) != data.size()) {
    call.SetOutput(Strided(call, data, shape, 0, shape, BroadcastStrides(data.shape(), shape)));
  } else {
    call.SetOutput(data.Reshaped(shape));
  }
}

void Tile(Call& call) {
  const Tensor& data = call.input();
  const Shape repeats = call.RequiredInts("repeats", 1);
  Require(repeats.size() == data.rank());
  const Shape old_strides = Strides(data.shape());
  Shape shape;
  Shape walk;
  Shape strides;
  for (size_t axis = 0; axis < data.rank(); ++axis) {
    Require(repeats[axis] >= 0);
    shape.push_back(Times(data.shape()[axis], repeats[axis]));
    walk.insert(walk.end(), {repeats[axis], data.shape()[axis]});
    strides.insert(strides.end(), {0, old_strides[axis]});
  }
  call.SetOutput(shape == data.shape() ? data : Strided(call, data, shape, 0, walk, strides));
}

void Slice(Call& call) {
  const Tensor& data = call.input();
  const Shape starts = call.RequiredInts("starts", 1);
  const Shape ends = call.RequiredInts("ends", 2);
  const auto axes = Axes(call.Ints("axes", 3).value_or(Iota(starts.size())), data.rank());
  const Shape steps = call.Ints("steps", 4).value_or(Shape(starts.size(), 1));
  Require(starts.size() == axes.size() && ends.size() == axes.size() &&
          steps.size() == axes.size());
  Shape shape = data.shape();
  Shape strides = Strides(shape);
  int64_t first = 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    Require(steps[i] != 0);
    const int64_t size = shape[axes[i]];
    if (size == 0) continue;
    const int64_t step = std::clamp(steps[i], -size, size);
    // ONNX Runtime reads the largest integer as "to the end" in either direction.
    if (step < 0 && (ends[i] == std::numeric_limits<int32_t>::max() || ends[i] == kSaturated)) {
      DeclineDisputed("a backward slice that ends at the largest integer");
    }
    const int64_t high = step > 0 ? size : size - 1;
    const int64_t start = std::clamp<int64_t>(starts[i] + (starts[i] < 0 ? size : 0), 0, high);
    const int64_t end =
        std::clamp<int64_t>(ends[i] + (ends[i] < 0 ? size : 0), step > 0 ? 0 : -1, high);
    const int64_t length = step > 0 ? end - start : start - end;
    shape[axes[i]] = CeilDivide(std::max<int64_t>(length, 0), std::abs(step));
    first += start * strides[axes[i]];
    strides[axes[i]] *= step;
  }
  const bool is_whole = first == 0 && shape == data.shape();
  call.SetOutput(is_whole ? data : Strided(call, data, shape, first, shape, strides));
}

Shape SplitSizes(const Call& call, int64_t size) {
  if (std::optional<Shape> sizes = call.Ints("split", 1); sizes && !sizes->empty()) return *sizes;
  const auto count = static_cast<int64_t>(call.num_outputs());
  Require(count > 0 && call.Int("num_outputs", count) == count);
  Require(size % count == 0 || call.opset() >= 18);
  Shape sizes(count, CeilDivide(size, count));
  sizes.back() = size - sizes[0] * (count - 1);
  return sizes;
}

void Split(Call& call) {
  const Tensor& data = call.input();
  const size_t axis = Axis(call.Int("axis", 0), data.rank());
  const Shape sizes = SplitSizes(call, data.shape()[axis]);
  Require(sizes.size() == call.num_outputs());
  const Shape strides = Strides(data.shape());
  const Source source(data);
  Shape shape = data.shape();
  int64_t start = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    Require(sizes[i] >= 0 && sizes[i] <= data.shape()[axis] - start);
    shape[axis] = sizes[i];
    Sink sink(call, data.element_type(), shape);
    sink.CopyStrided(source, start * strides[axis], shape, strides);
    call.SetOutput(i, sink.Finish());
    start += sizes[i];
  }
  Require(start == data.shape()[axis]);
}

void Concat(Call& call) {
  Shape shape = call.input().shape();
  const size_t axis = Axis(call.Int("axis"), shape.size());
  shape[axis] = 0;
  std::vector<const Tensor*> parts;
  for (size_t i = 0; i < call.num_inputs(); ++i) {
    const Shape& part = call.matching_input(i).shape();
    Require(part.size() == shape.size());
    for (size_t k = 0; k < part.size(); ++k) Require(k == axis || part[k] == shape[k]);
    shape[axis] = Plus(shape[axis], part[axis]);
    parts.push_back(&call.input(i));
  }
  if (auto deferred = DeferConcat(call, axis, shape)) return call.SetOutput(*std::move(deferred));
  Sink sink(call, call.input().element_type(), shape);
  sink.Join(parts, axis);
  call.SetOutput(sink.Finish());
}

int64_t BlockSize(const Call& call) {
  const int64_t block = Modest(call.Int("blocksize"));
  Require(call.input().rank() == 4 && block > 0);
  return block;
}

void DepthToSpace(Call& call) {
  const int64_t block = BlockSize(call);
  const Shape& in = call.input().shape();
  const std::string_view mode = call.String("mode", "DCR");
  Require(in[1] % (block * block) == 0 && (mode == "DCR" || mode == "CRD"));
  const int64_t depth = in[1] / (block * block);
  const Tensor moved =
      mode == "DCR"
          ? Transposed(call, call.input().Reshaped({in[0], block, block, depth, in[2], in[3]}),
                       Shape{0, 3, 4, 1, 5, 2})
          : Transposed(call, call.input().Reshaped({in[0], depth, block, block, in[2], in[3]}),
                       Shape{0, 1, 4, 2, 5, 3});
  call.SetOutput(moved.Reshaped({in[0], depth, Times(in[2], block), Times(in[3], block)}));
}

void SpaceToDepth(Call& call) {
  const int64_t block = BlockSize(call);
  const Shape& in = call.input().shape();
  Require(in[2] % block == 0 && in[3] % block == 0);
  const int64_t height = in[2] / block;
  const int64_t width = in[3] / block;
  const Tensor blocks = call.input().Reshaped({in[0], in[1], height, block, width, block});
  call.SetOutput(Transposed(call, blocks, Shape{0, 3, 5, 1, 2, 4})
                     .Reshaped({in[0], Times(in[1], block * block), height, width}));
}

constexpr int64_t kPadding = -1;

// For each position along a padded axis, the one that it reads, or kPadding. Negative pads crop
// first.
Shape PadSources(std::string_view mode, int64_t size, int64_t before, int64_t after) {
  const int64_t low = std::max<int64_t>(-before, 0);
  const int64_t kept = size - low - std::max<int64_t>(-after, 0);
  const int64_t reach = std::max(before, after);
  if (kept < 0) DeclineDisputed("cropping more than there is");
  Require(mode == "constant" || kept > 0 || reach <= 0);
  if ((mode == "reflect" && reach >= kept && reach > 0) || (mode == "wrap" && reach > kept)) {
    DeclineDisputed("padding that is wider than the data");
  }
  Shape sources(size + before + after);
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    const int64_t at = i - before - low;
    if (at >= 0 && at < kept) {
      sources[i] = low + at;
    } else if (mode == "constant") {
      sources[i] = kPadding;
    } else if (mode == "edge") {
      sources[i] = low + (at < 0 ? 0 : kept - 1);
    } else if (mode == "reflect") {
      sources[i] = low + (at < 0 ? -at : 2 * (kept - 1) - at);
    } else {
      sources[i] = low + (at + kept) % kept;
    }
  }
  return sources;
}

// Empty for the default.
Tensor PadValue(const Call& call) {
  if (call.optional_input(2) != nullptr) {
    Require(call.input(2).size() == 1);
    return call.matching_input(2);
  }
  if (call.Find("value") == nullptr) return {};
  const double value = call.Float("value", 0);
  return Tensor::FromDoubles(call.input().element_type(), {}, {&value, 1});
}

void Pad(Call& call) {
  const Tensor& data = call.input();
  const Shape pads = call.RequiredInts("pads", 1);
  const auto axes = Axes(call.Ints("axes", 3).value_or(Iota(data.rank())), data.rank());
  const std::string_view mode = call.String("mode", "constant");
  Require(mode == "constant" || mode == "edge" || mode == "reflect" || mode == "wrap");
  Require(pads.size() == 2 * axes.size());
  if (std::ranges::count(pads, 0) == std::ssize(pads)) return call.SetOutput(data);
  Shape shape = data.shape();
  Shape before(data.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = Modest(pads[i]);
    shape[axes[i]] += pads[i] + Modest(pads[i + axes.size()]);
  }
  Sink sink(call, data.element_type(), shape);
  std::vector<Shape> sources;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t size = data.shape()[axis];
    sources.push_back(PadSources(mode, size, before[axis], shape[axis] - size - before[axis]));
  }
  const Tensor value = PadValue(call);
  if (value) {
    sink.Fill(Source(value));
  } else {
    sink.Clear();
  }

  const Source source(data);
  const Shape strides = Strides(data.shape());
  const size_t last = shape.size() - 1;
  int64_t to = 0;
  for (Odometer row(Before(shape, last)); !row.done(); row.Next(), to += shape[last]) {
    int64_t from = 0;
    size_t axis = 0;
    for (; axis < last && sources[axis][row[axis]] != kPadding; ++axis) {
      from += sources[axis][row[axis]] * strides[axis];
    }
    if (axis < last) continue;
    for (int64_t i = 0; i < shape[last]; ++i) {
      if (sources[last][i] != kPadding) sink.Copy(to + i, source, from + sources[last][i]);
    }
  }
  call.SetOutput(sink.Finish());
}

void Trilu(Call& call) {
  const Tensor& data = call.input();
  Require(data.rank() >= 2);
  const int64_t rows = data.shape()[data.rank() - 2];
  const int64_t columns = data.shape().back();
  const int64_t k =
      std::clamp(call.optional_input(1) != nullptr ? call.IntInput(1) : 0, -rows, columns);
  const bool upper = call.Flag("upper", true);
  Sink sink(call, data.element_type(), data.shape());
  sink.Clear();
  const Source source(data);
  for (int64_t row = 0; row * columns < sink.size(); ++row) {
    const int64_t edge = std::clamp<int64_t>(row % rows + k + (upper ? 0 : 1), 0, columns);
    const int64_t first = row * columns + (upper ? edge : 0);
    sink.Copy(first, source, first, upper ? columns - edge : edge);
  }
  call.SetOutput(sink.Finish());
}

void ReverseSequence(Call& call) {
  const Tensor& data = call.input();
  const int64_t batch_axis = call.Int("batch_axis", 1);
  Require(data.rank() >= 2 && (batch_axis == 0 || batch_axis == 1));
  const int64_t time_axis = 1 - batch_axis;
  const Shape lengths = call.RequiredInts("sequence_lens", 1);
  Require(call.Int("time_axis", 0) == time_axis && std::ssize(lengths) == data.shape()[batch_axis]);
  const Shape strides = Strides(data.shape());
  Sink sink(call, data.element_type(), data.shape());
  const Source source(data);
  for (int64_t batch = 0; batch < std::ssize(lengths); ++batch) {
    const int64_t length = lengths[batch];
    if (length < 0 || length > data.shape()[time_axis]) Undefined("an index is out of range");
    const int64_t base = batch * strides[batch_axis];
    for (int64_t time = 0; time < data.shape()[time_axis]; ++time) {
      const int64_t from = time < length ? length - 1 - time : time;
      sink.Copy(base + time * strides[time_axis], source, base + from * strides[time_axis],
                strides[1]);
    }
  }
  call.SetOutput(sink.Finish());
}

void Where(Call& call) {
  const Tensor& condition = call.input(0);
  const Tensor& yes = call.input(1);
  const Tensor& no = call.input(2);
  Require(condition.element_type() == ElementType::kBool &&
          yes.element_type() == no.element_type());
  Shape shape = BroadcastShapes(condition.shape(), BroadcastShapes(yes.shape(), no.shape()));
  Sink sink(call, yes.element_type(), shape);
  std::vector<Shape> strides(3);
  for (size_t i = 0; i < 3; ++i) strides[i] = BroadcastStrides(call.input(i).shape(), shape);
  MergeAxes(shape, strides);
  const Source sources[] = {Source(condition), Source(yes), Source(no)};
  int64_t to = 0;
  for (Odometer row(Before(shape, shape.size() - 1), strides); !row.done(); row.Next()) {
    for (int64_t i = 0; i < shape.back(); ++i) {
      const size_t side =
          *sources[0].at(row.offset(0) + i * strides[0].back()) != std::byte{0} ? 1 : 2;
      sink.Copy(to++, sources[side], row.offset(side) + i * strides[side].back());
    }
  }
  call.SetOutput(sink.Finish());
}

constexpr Kernel kMovementKernels[] = {
    {"Concat", Concat},
    {"DepthToSpace", DepthToSpace},
    {"Expand", Expand},
    {"Pad", Pad},
    {"ReverseSequence", ReverseSequence},
    {"Slice", Slice},
    {"SpaceToDepth", SpaceToDepth},
    {"Split", Split},
    {"Tile", Tile},
    {"Transpose", Transpose},
    {"Trilu", Trilu},
    {"Where", Where},
};

}  // namespace

Kernels MovementKernels() { return kMovementKernels; }

}  // namespace tenon::onnx::kernels
