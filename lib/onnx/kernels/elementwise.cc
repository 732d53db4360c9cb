#include "lib/onnx/kernels/elementwise.h"

#include <algorithm>
#include <array>

#include "lib/onnx/kernels/cells.h"

namespace tenon::onnx::kernels {
namespace {

constexpr int64_t kChunk = 512;
constexpr int64_t kShortRow = 16;
constexpr size_t kCacheLine = 64;

}  // namespace

template <class T>
Tensor MapChunks(Call& call, const Tensor& operand, ElementType result, Transform<T> transform) {
  const int64_t size = call.SpendOn(result, operand.shape());
  if (BitWidth(result) == 0) DeclineType();
  const auto allocated = Tensor::Allocate(result, operand.shape());
  const Processor processor = call.processor();
  const auto map_chunks = [&](int64_t begin, int64_t end) {
    alignas(kCacheLine) std::array<T, kChunk> buffer;
    for (int64_t first = begin * kChunk; first < end * kChunk; first += kChunk) {
      const std::span<T> values(buffer.data(), std::min(kChunk, size - first));
      Load(operand, first, values, processor.instructions);
      transform(values);
      Store<T>(values, result, allocated.second, first, processor.instructions);
    }
  };
  ParallelFor(processor.threads, CeilDivide(size, kChunk), kChunk * sizeof(T), map_chunks);
  return allocated.first;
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

  const auto allocated = Tensor::Allocate(result, result_shape);
  const Processor processor = call.processor();
  const int64_t row_size = shape.back();
  const int64_t chunks_in_row = CeilDivide(row_size, kChunk);
  const auto combine_chunks = [&](int64_t begin, int64_t end) {
    alignas(kCacheLine) std::array<T, kChunk> left;
    alignas(kCacheLine) std::array<T, kChunk> right;
    Odometer row(Before(shape, shape.size() - 1), strides);
    row.Seek(begin / chunks_in_row);
    int64_t first = begin % chunks_in_row * kChunk;
    int64_t stored = begin / chunks_in_row * row_size + first;
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      const int64_t count = std::min(kChunk, row_size - first);
      for (size_t i = 0; i < operands.size(); ++i) {
        const std::span<T> values(i == 0 ? left.data() : right.data(), count);
        if (strides[i].back() != 0) {
          Load(operands[i], row.offset(i) + first, values, processor.instructions);
        } else {
          T value = 0;
          Load(operands[i], row.offset(i), std::span(&value, 1), processor.instructions);
          ForEachVectorized(count, [=](int64_t k) { values[k] = value; });
        }
        if (i > 0) combine(std::span(left.data(), count), values.data(), i);
      }
      Store<T>(std::span(left.data(), count), result, allocated.second, stored,
               processor.instructions);
      stored += count;
      first += count;
      if (first == row_size) {
        first = 0;
        row.Next();
      }
    }
  };
  // Two rows of packed elements can share a byte.
  ParallelFor(BitWidth(result) < 8 ? 1 : processor.threads, size / row_size * chunks_in_row,
              row_size / chunks_in_row * sizeof(T), combine_chunks);
  return allocated.first;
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
