#pragma once

// Elementwise operators work on chunks that fit the first-level cache: each operand is widened
// into a buffer, the operator runs on plain arrays, and the result is narrowed into place. Several
// threads may call an operator's function at once, so it must keep no state.

#include <absl/functional/function_ref.h>

#include <span>

#include "lib/onnx/kernels/numbers.h"

namespace tenon::onnx::kernels {

// Changes `values` in place.
template <class T>
using Transform = absl::FunctionRef<void(std::span<T> values)>;
// Changes `left` in place, given as many elements of the operand number `index`.
template <class T>
using Combine = absl::FunctionRef<void(std::span<T> left, const T* right, size_t index)>;

template <class T>
Tensor MapChunks(Call& call, const Tensor& operand, ElementType result, Transform<T> transform);
// Broadcasts the operands, and combines them from left to right.
template <class T>
Tensor CombineChunks(Call& call, std::span<const Tensor> operands, ElementType result,
                     Combine<T> combine);

// Sets the output to `function(x)` of each element of input 0.
template <class T, class Function>
void Map(Call& call, ElementType result, const Function& function) {
  call.SetOutput(MapChunks<T>(call, call.input(), result, [&](std::span<T> values) {
    for (T& value : values) value = static_cast<T>(function(value));
  }));
}

// Sets the output to `function(function(a, b), c)...` of the operands' elements.
template <class T, class Function>
void Zip(Call& call, std::span<const Tensor> operands, ElementType result,
         const Function& function) {
  call.SetOutput(
      CombineChunks<T>(call, operands, result, [&](std::span<T> left, const T* right, size_t) {
        for (size_t i = 0; i < left.size(); ++i)
          left[i] = static_cast<T>(function(left[i], right[i]));
      }));
}

// Makes each of `left` 1 if the comparison with its counterpart holds, and else 0.
template <class Comparison, class T>
void CompareChunk(std::span<T> left, const T* right, InstructionSet instructions) {
  RunOn(instructions, [=](auto) {
    ForEachVectorized(std::ssize(left),
                      [=](int64_t i) { left[i] = Comparison()(left[i], right[i]) ? T{1} : T{0}; });
  });
}

// All inputs, which must have one element type. There must be `count`, unless that is 0.
std::vector<Tensor> MatchingInputs(const Call& call, size_t count);

}  // namespace tenon::onnx::kernels
