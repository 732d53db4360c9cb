#pragma once

// Kernels compute in four types only: float, double, int64_t and uint64_t. These helpers widen
// elements to them and narrow the results, and are defined for no other `T`.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "lib/core/support/simd.h"
#include "lib/onnx/kernels/indexing.h"

namespace tenon::onnx::kernels {

// Doubles hold every integer up to this. ONNX Runtime does some integer arithmetic in them.
inline constexpr int64_t kMaxExactInDouble = int64_t{1} << 53;

// Calls `body(T{})` with the type that holds every value of `type`. Bools are integers.
template <class Body>
void WithComputeType(ElementType type, const Body& body) {
  if (type == ElementType::kFloat64) {
    body(double{});
  } else if (IsFloat(type)) {
    body(float{});
  } else if (type == ElementType::kUInt64) {
    body(uint64_t{});
  } else if (IsInteger(type) || type == ElementType::kBool) {
    body(int64_t{});
  } else {
    DeclineType();
  }
}

// The tensor, if it holds floats of 16 bits or more.
const Tensor& RequireFloat(const Tensor& tensor);
const Tensor& RequireFloat(const Tensor&& tensor) = delete;

// The values of an integer type, as far as int64_t holds them.
struct IntegerRange {
  explicit IntegerRange(ElementType type);
  int64_t min = 0;
  int64_t max = 0;
};

// Widens elements from `first` on. Floats are never read as integers.
template <class T>
void Load(const Tensor& tensor, int64_t first, std::span<T> values,
          InstructionSet instructions = BestInstructionSet());

// Narrows `values` into the elements from `first` on. Integers wrap and floats round. A float that
// an integer type cannot hold is undefined. Packed elements must be stored in order.
template <class T>
void Store(std::span<const T> values, ElementType type, std::span<std::byte> bytes, int64_t first,
           InstructionSet instructions = BestInstructionSet());

template <class T>
std::vector<T> Read(const Tensor& tensor);
template <class T>
Tensor Write(ElementType type, const Shape& shape, const std::vector<T>& values);

// For kernels in which the order of operations decides where an infinity or a NaN spreads.
std::vector<double> ReadFinite(const Tensor& tensor);

// A result that is computed as `T`. It is paid for here, and starts as zeros.
template <class T>
class Result {
 public:
  Result(Call& call, ElementType type, Shape shape, int64_t work_per_element = 1)
      : type_(type),
        shape_(std::move(shape)),
        values_(call.SpendOn(type, shape_, work_per_element)) {}

  int64_t size() const { return std::ssize(values_); }
  T* data() { return values_.data(); }
  T& operator[](int64_t index) { return values_[index]; }
  Tensor Finish() const { return Write(type_, shape_, values_); }

 private:
  ElementType type_;
  Shape shape_;
  std::vector<T> values_;
};

// Integers wrap, so they are added and multiplied as unsigned.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
template <class T>
T Add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}
template <class T>
T Subtract(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}
template <class T>
T Multiply(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}
template <class T>
bool IsNaN(T value) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(value);
  return false;
}
// Both pass a NaN on.
template <class T>
T Maximum(T a, T b) {
  return a < b || IsNaN(b) ? b : a;
}
template <class T>
T Minimum(T a, T b) {
  return b < a || IsNaN(b) ? b : a;
}

// For kernels that order elements.
template <class T>
void DeclineNaN(const std::vector<T>& values) {
  for (const T value : values) {
    if (IsNaN(value)) DeclineDisputed("where NaN is in an order");
  }
}

inline double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

}  // namespace tenon::onnx::kernels
