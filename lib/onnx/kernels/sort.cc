// Operators that put elements, slices or boxes in order.

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <array>
#include <bit>

#include "lib/onnx/kernels/cells.h"
#include "lib/onnx/kernels/numbers.h"

namespace tenon::onnx::kernels {
namespace {

using enum ElementType;

// The positions 0 to count - 1, ordered by `before`. Equal ones keep their order.
Shape Order(Call& call, int64_t count, absl::FunctionRef<bool(int64_t, int64_t)> before,
            int64_t work_per_comparison = 1) {
  call.SpendWork(
      Times(Times(count, std::bit_width(static_cast<uint64_t>(count))), work_per_comparison));
  Shape order = Iota(count);
  std::stable_sort(order.begin(), order.end(), before);
  return order;
}

// Integers in the same order as the elements, so that one comparison serves all types.
Shape SortKeys(Call& call, const Tensor& tensor) {
  const ElementType type = tensor.element_type();
  Shape keys(tensor.size());
  if (type == kString) {
    const auto strings = tensor.strings();
    const Shape order =
        Order(call, tensor.size(), [&](int64_t a, int64_t b) { return strings[a] < strings[b]; });
    for (size_t i = 1; i < order.size(); ++i) {
      keys[order[i]] = keys[order[i - 1]] + (strings[order[i]] != strings[order[i - 1]] ? 1 : 0);
    }
  } else if (IsFloat(type)) {
    const std::vector<double> values = Read<double>(tensor);
    DeclineNaN(values);
    for (size_t i = 0; i < keys.size(); ++i) {
      keys[i] = std::bit_cast<int64_t>(std::abs(values[i])) * (values[i] < 0 ? -1 : 1);
    }
  } else {
    Load<int64_t>(tensor, 0, keys);
    if (type == kUInt64) {
      for (int64_t& key : keys) key ^= std::numeric_limits<int64_t>::min();
    }
  }
  return keys;
}

void TopK(Call& call) {
  const Tensor& input = call.input();
  const size_t axis = Axis(call.Int("axis", -1), input.rank());
  const Shape k = call.RequiredInts("k", 1);
  Require(k.size() == 1 && k[0] >= 0 && k[0] <= input.shape()[axis]);
  if (!call.Flag("sorted", true) && k[0] > 1) DeclineDisputed("the order of unsorted results");
  const bool largest = call.Flag("largest", true);
  Shape shape = input.shape();
  shape[axis] = k[0];
  Sink values(call, input.element_type(), shape);
  Result<int64_t> indices(call, kInt64, shape);
  const Shape keys = SortKeys(call, input);
  const Source source(input);
  const Lanes from(input.shape(), axis);
  const Lanes to(shape, axis);
  for (int64_t lane = 0; lane < from.count(); ++lane) {
    const int64_t start = from.start(lane);
    const Shape order = Order(call, from.size, [&](int64_t a, int64_t b) {
      if (largest) std::swap(a, b);
      return keys[start + a * from.inner] < keys[start + b * from.inner];
    });
    for (int64_t i = 0; i < to.size; ++i) {
      values.Copy(to.start(lane) + i * to.inner, source, start + order[i] * from.inner);
      indices[to.start(lane) + i * to.inner] = order[i];
    }
  }
  call.SetOutput(0, values.Finish());
  call.SetOutput(1, indices.Finish());
}

void Unique(Call& call) {
  const Tensor data =
      call.Find("axis") != nullptr ? call.input() : call.input().Reshaped({call.input().size()});
  const size_t axis = Axis(call.Int("axis", 0), data.rank());
  const Lanes lanes(data.shape(), axis);
  if (lanes.count() == 0) DeclineDisputed("whether empty slices are equal");
  call.SpendWork(data.size());
  const Shape keys = SortKeys(
      call, Permuted(data.Reshaped({lanes.outer, lanes.size, lanes.inner}), Shape{1, 0, 2}));
  const auto less = [&](int64_t a, int64_t b) {
    return std::ranges::lexicographical_compare(
        Sizes(keys).subspan(a * lanes.count(), lanes.count()),
        Sizes(keys).subspan(b * lanes.count(), lanes.count()));
  };
  // Each slice's first equal.
  Shape first_of(lanes.size);
  Shape firsts;
  for (const int64_t slice : Order(call, lanes.size, less, lanes.count())) {
    if (firsts.empty() || less(firsts.back(), slice)) firsts.push_back(slice);
    first_of[slice] = firsts.back();
  }
  if (!call.Flag("sorted", true)) std::ranges::sort(firsts);
  Shape inverse(lanes.size);
  Shape counts(firsts.size());
  for (int64_t i = 0; i < std::ssize(firsts); ++i) inverse[firsts[i]] = i;
  for (int64_t slice = 0; slice < lanes.size; ++slice) {
    inverse[slice] = inverse[first_of[slice]];
    ++counts[inverse[slice]];
  }
  Shape shape = data.shape();
  shape[axis] = std::ssize(firsts);
  call.SetOutput(Take(call, data, axis, firsts, shape));
  const Shape* lists[] = {&firsts, &inverse, &counts};
  for (size_t i = 0; i < std::size(lists) && i + 1 < call.num_outputs(); ++i) {
    call.SpendOn(kInt64, {std::ssize(*lists[i])});
    call.SetOutput(i + 1, Tensor::Vector(*lists[i]));
  }
}

// Its lowest and highest coordinate on each of two axes.
struct Box {
  Box(const double* numbers, bool is_centered) {
    for (size_t axis = 0; axis < 2; ++axis) {
      const auto a = static_cast<float>(numbers[axis]);
      const auto b = static_cast<float>(numbers[axis + 2]);
      low[axis] = is_centered ? a - b / 2 : std::min(a, b);
      high[axis] = is_centered ? a + b / 2 : std::max(a, b);
    }
  }
  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  std::array<float, 2> low;
  std::array<float, 2> high;
};

float IntersectionOverUnion(const Box& a, const Box& b) {
  float shared = 1;
  for (size_t axis = 0; axis < 2; ++axis) {
    shared *=
        std::max(std::min(a.high[axis], b.high[axis]) - std::max(a.low[axis], b.low[axis]), 0.0F);
  }
  return shared > 0 ? shared / (a.area() + b.area() - shared) : 0;
}

void NonMaxSuppression(Call& call) {
  const Shape& shape = call.input(1).shape();
  Require(shape.size() == 3 && call.input(0).shape() == Shape{shape[0], shape[2], 4});
  const int64_t count = shape[2];
  const int64_t limit = call.optional_input(2) != nullptr ? call.IntInput(2) : 0;
  const double max_overlap = call.optional_input(3) != nullptr ? call.FloatInput(3) : 0;
  const double min_score = call.optional_input(4) != nullptr ? call.FloatInput(4) : -HUGE_VAL;
  Require(max_overlap >= 0 && max_overlap <= 1);
  const bool is_centered = call.Flag("center_point_box");
  const std::vector<double> corners = ReadFinite(call.input(0));
  const std::vector<double> all_scores = ReadFinite(call.input(1));
  Shape selected;
  for (int64_t list = 0; list * count < std::ssize(all_scores); ++list) {
    const int64_t batch = list / shape[1];
    const double* scores = &all_scores[list * count];
    std::vector<Box> kept;
    for (const int64_t i :
         Order(call, count, [=](int64_t a, int64_t b) { return scores[a] > scores[b]; })) {
      if (std::ssize(kept) >= limit || !(scores[i] > min_score)) break;
      call.SpendWork(std::ssize(kept));
      const Box box(&corners[(batch * count + i) * 4], is_centered);
      const auto hides = [&](const Box& other) {
        return IntersectionOverUnion(box, other) > max_overlap;
      };
      if (std::ranges::any_of(kept, hides)) continue;
      call.SpendOn(kInt64, {3});
      kept.push_back(box);
      selected.insert(selected.end(), {batch, list % shape[1], i});
    }
  }
  call.SetOutput(Tensor::Of({std::ssize(selected) / 3, 3}, selected));
}

constexpr Kernel kSortKernels[] = {
    {"NonMaxSuppression", NonMaxSuppression}, {"TopK", TopK}, {"Unique", Unique}};

}  // namespace

Kernels SortKernels() { return kSortKernels; }

}  // namespace tenon::onnx::kernels
