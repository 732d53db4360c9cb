// Operators that read or write at positions which another tensor gives.

#include <algorithm>

#include "lib/onnx/kernels/amendments.h"
#include "lib/onnx/kernels/cells.h"
#include "lib/onnx/kernels/numbers.h"

namespace tenon::onnx::kernels {
namespace {

Shape ReadIndices(const Tensor& indices) {
  if (!IsSignedInteger(indices.element_type())) DeclineType();
  return Read<int64_t>(indices);
}

void Gather(Call& call) {
  const Shape& shape = call.input().shape();
  const size_t axis = Axis(call.Int("axis", 0), shape.size());
  Shape positions = ReadIndices(call.input(1));
  for (int64_t& position : positions) position = Position(position, shape[axis]);
  call.SetOutput(Take(call, call.input(), axis, positions,
                      Joined(Before(shape, axis), call.input(1).shape(), From(shape, axis + 1))));
}

void Compress(Call& call) {
  const Tensor& condition = call.input(1);
  Require(condition.rank() == 1 && condition.element_type() == ElementType::kBool);
  const Tensor data =
      call.Find("axis") != nullptr ? call.input() : call.input().Reshaped({call.input().size()});
  const size_t axis = Axis(call.Int("axis", 0), data.rank());
  call.SpendWork(condition.size());
  Shape positions;
  for (int64_t i = 0; i < condition.size(); ++i) {
    if (condition.IntAt(i) != 0) positions.push_back(Position(i, data.shape()[axis]));
  }
  Shape shape = data.shape();
  shape[axis] = std::ssize(positions);
  call.SetOutput(Take(call, data, axis, positions, shape));
}

// Runs of elements of input 0 that the indices in input 1 pick, and the shape of them all.
struct Selection {
  Shape starts;
  int64_t run = 1;
  Shape shape;
};

Selection SelectElements(Call& call) {
  const Shape& shape = call.input().shape();
  const Tensor& indices = call.input(1);
  const size_t axis = Axis(call.Int("axis", 0), shape.size());
  Require(indices.rank() == shape.size());
  for (size_t i = 0; i < shape.size(); ++i) Require(i == axis || indices.shape()[i] <= shape[i]);
  call.SpendWork(indices.size());
  Selection selection{.starts = ReadIndices(indices), .shape = indices.shape()};
  Shape strides = Strides(shape);
  const int64_t stride = std::exchange(strides[axis], 0);
  Odometer at(indices.shape(), {strides});
  for (int64_t& start : selection.starts) {
    start = at.offset() + Position(start, shape[axis]) * stride;
    at.Next();
  }
  return selection;
}

Selection SelectSlices(Call& call) {
  const Shape& shape = call.input().shape();
  const Tensor& indices = call.input(1);
  const int64_t batch_axes = call.Int("batch_dims", 0);
  Require(batch_axes >= 0 && batch_axes < std::ssize(indices.shape()));
  const int64_t depth = indices.shape().back();
  Require(depth >= 1 && batch_axes + depth <= std::ssize(shape));
  Require(std::ranges::equal(Before(shape, batch_axes), Before(indices.shape(), batch_axes)));
  call.SpendWork(indices.size());
  const Sizes slice = From(shape, batch_axes + depth);
  Selection selection{.starts = Shape(indices.size() / depth),
                      .run = Product(slice),
                      .shape = Joined(Before(indices.shape(), indices.rank() - 1), slice)};
  const Shape values = ReadIndices(indices);
  const int64_t per_batch = Product(From(indices.shape(), batch_axes)) / depth;
  for (int64_t i = 0; i < std::ssize(selection.starts); ++i) {
    int64_t slices = i / per_batch;
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t size = shape[batch_axes + k];
      slices = slices * size + Position(values[i * depth + k], size);
    }
    selection.starts[i] = slices * selection.run;
  }
  return selection;
}

void GatherSelection(Call& call, const Selection& selection) {
  Sink sink(call, call.input().element_type(), selection.shape);
  const Source source(call.input());
  for (int64_t i = 0; i < std::ssize(selection.starts); ++i) {
    sink.Copy(i * selection.run, source, selection.starts[i], selection.run);
  }
  call.SetOutput(sink.Finish());
}

void Overwrite(Call& call, const Selection& selection, const Tensor& updates) {
  if (auto deferred = DeferOverwrite(call, updates, selection.starts, selection.run)) {
    return call.SetOutput(*std::move(deferred));
  }
  const Tensor& data = call.input();
  Sink sink(call, data.element_type(), data.shape());
  sink.Copy(0, Source(data), 0, data.size());
  const Source source(updates);
  constexpr int64_t kUnwritten = -1;
  Shape writers(selection.run == 0 ? 0 : data.size() / selection.run, kUnwritten);
  for (int64_t from = 0, i = 0; from < updates.size(); from += selection.run, ++i) {
    int64_t& writer = writers[selection.starts[i] / selection.run];
    if (writer != kUnwritten && !source.Equal(writer, from, selection.run)) {
      DeclineDisputed("which of two writes to one place wins");
    }
    writer = from;
    sink.Copy(selection.starts[i], source, from, selection.run);
  }
  call.SetOutput(sink.Finish());
}

template <class T>
void Accumulate(Call& call, const Selection& selection, const Tensor& updates,
                std::string_view reduction) {
  const Tensor& data = call.input();
  call.SpendOn(data.element_type(), data.shape());
  std::vector<T> values = Read<T>(data);
  const std::vector<T> operands = Read<T>(updates);
  T (*combine)(T, T) = reduction == "add" ? Add<T> : Multiply<T>;
  if (reduction == "max" || reduction == "min") {
    DeclineNaN(values);
    DeclineNaN(operands);
    combine = reduction == "max" ? Maximum<T> : Minimum<T>;
  } else {
    Require(reduction == "add" || reduction == "mul");
  }
  for (int64_t i = 0; i < updates.size(); ++i) {
    T& value = values[selection.starts[i / selection.run] + i % selection.run];
    value = combine(value, operands[i]);
  }
  call.SetOutput(Write(data.element_type(), data.shape(), values));
}

void ScatterSelection(Call& call, const Selection& selection) {
  const Tensor& updates = call.matching_input(2);
  Require(updates.shape() == selection.shape);
  call.SpendWork(updates.size());
  const std::string_view reduction = call.String("reduction", "none");
  if (reduction == "none") return Overwrite(call, selection, updates);
  WithComputeType(updates.element_type(),
                  [&]<class T>(T) { Accumulate<T>(call, selection, updates, reduction); });
}

void TensorScatter(Call& call) {
  const Shape& shape = call.input().shape();
  const Tensor& update = call.matching_input(1);
  const size_t axis = Axis(call.Int("axis", -2), shape.size());
  const std::string_view mode = call.String("mode", "linear");
  Require(axis > 0 && update.rank() == shape.size() && (mode == "linear" || mode == "circular"));
  for (size_t i = 0; i < shape.size(); ++i) {
    Require(i == axis ? update.shape()[i] <= shape[i] : update.shape()[i] == shape[i]);
  }
  const Shape firsts = call.Ints("write_indices", 2).value_or(Shape(shape[0]));
  Require(std::ssize(firsts) == shape[0]);
  const Lanes lanes(update.shape(), axis);
  call.SpendWork(lanes.outer * lanes.size);
  Selection selection{.run = lanes.inner};
  for (int64_t outer = 0; outer < lanes.outer; ++outer) {
    const int64_t first = Modest(firsts[outer / (lanes.outer / shape[0])]);
    if (first < 0) Undefined("an index is out of range");
    for (int64_t i = first; i < first + lanes.size; ++i) {
      const int64_t position = mode == "circular" ? i % shape[axis] : Position(i, shape[axis]);
      selection.starts.push_back((outer * shape[axis] + position) * lanes.inner);
    }
  }
  Overwrite(call, selection, update);
}

void ScatterElements(Call& call) { ScatterSelection(call, SelectElements(call)); }

constexpr Kernel kGatherKernels[] = {
    {"Compress", Compress},
    {"Gather", Gather},
    {"GatherElements", [](Call& call) { GatherSelection(call, SelectElements(call)); }},
    {"GatherND", [](Call& call) { GatherSelection(call, SelectSlices(call)); }},
    {"Scatter", ScatterElements},
    {"ScatterElements", ScatterElements},
    {"ScatterND", [](Call& call) { ScatterSelection(call, SelectSlices(call)); }},
    {"TensorScatter", TensorScatter},
};

}  // namespace

Kernels GatherKernels() { return kGatherKernels; }

}  // namespace tenon::onnx::kernels
