#include "lib/onnx/kernels/elementwise.h"

#include <algorithm>
#include <array>

#include "lib/onnx/kernels/cells.h"

namespace tenon::onnx::kernels {
namespace {

constexpr int64_t kChunk = 512;
constexpr int64_t kShortRow = 16;

}  // namespace

template <class T>
Tensor MapChunks(Call& call, const Tensor& operand, ElementType result, Transform<T> transform) {
  const int64_t size = call.SpendOn(result, operand.shape());
  if (BitWidth(result) == 0) DeclineType();
  auto [tensor, bytes] = Tensor::Allocate(result, operand.shape());
  std::array<T, kChunk> buffer;
  for (int64_t first = 0; first < size; first += kChunk) {
    const std::span<T> values(buffer.data(), std::min(kChunk, size - first));
    Load(operand, first, values);
    transform(values);
    Store<T>(values, result, bytes, first);
  }
  return tensor;
}

template <class T>
Tensor CombineChunks(Call& call, std::span<const Tensor> operands, ElementType result,
                     Combine<T> combine) {
  Shape shape;
  for (const Tensor& operand : operands) shape = BroadcastShapes(shape, operand.shape());
  const int64_t size = call.SpendOn(result, shape, std::ssize(operands) - 1);
  if (size == 0) return Tensor::Allocate(result, shape).first;
  const Shape result_shape = shape;
  std::vector<Shape> strides;
  strides.reserve(operands.size());
  for (const Tensor& operand : operands) {
    strides.push_back(BroadcastStrides(operand.shape(), shape));
  }
  MergeAxes(shape, strides);
  // Short rows cost more in calls than in arithmetic, and expanding makes them one long row.
  std::vector<Tensor> expanded;
  if (operands.size() == 2 && shape.back() < kShortRow && size > kChunk) {
    expanded = {Expanded(operands[0], result_shape), Expanded(operands[1], result_shape)};
    operands = expanded;
    shape = {size};
    strides = {{1}, {1}};
  }

  auto [tensor, bytes] = Tensor::Allocate(result, result_shape);
  std::array<T, kChunk> left;
  std::array<T, kChunk> right;
  int64_t stored = 0;
  for (Odometer row(Before(shape, shape.size() - 1), strides); !row.done(); row.Next()) {
    for (int64_t first = 0; first < shape.back(); first += kChunk) {
      const int64_t count = std::min(kChunk, shape.back() - first);
      for (size_t i = 0; i < operands.size(); ++i) {
        T* values = i == 0 ? left.data() : right.data();
        if (strides[i].back() != 0) {
          Load(operands[i], row.offset(i) + first, std::span(values, count));
        } else {
          T value = 0;
          Load(operands[i], row.offset(i), std::span(&value, 1));
          ForEachVectorized(count, [=](int64_t k) { values[k] = value; });
        }
        if (i > 0) combine(std::span(left.data(), count), values);
      }
      Store<T>(std::span(left.data(), count), result, bytes, stored);
      stored += count;
    }
  }
  return tensor;
}

std::vector<Tensor> MatchingInputs(const Call& call, size_t count) {
  Require(count == 0 ? call.num_inputs() > 0 : call.num_inputs() == count);
  std::vector<Tensor> inputs(call.num_inputs());
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = call.matching_input(i);
  return inputs;
}

// NOLINTBEGIN(bugprone-macro-parentheses): `T` is a type
#define TENON_COMPUTE_TYPE(T)                                                    \
  template Tensor MapChunks<T>(Call&, const Tensor&, ElementType, Transform<T>); \
  template Tensor CombineChunks<T>(Call&, std::span<const Tensor>, ElementType, Combine<T>)
// NOLINTEND(bugprone-macro-parentheses)
TENON_COMPUTE_TYPE(float);
TENON_COMPUTE_TYPE(double);
TENON_COMPUTE_TYPE(int64_t);
TENON_COMPUTE_TYPE(uint64_t);
#undef TENON_COMPUTE_TYPE

}  // namespace tenon::onnx::kernels
