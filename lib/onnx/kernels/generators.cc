// Operators that make a tensor from a few numbers.

#include <algorithm>

#include "lib/onnx/kernels/cells.h"
#include "lib/onnx/kernels/numbers.h"

namespace tenon::onnx::kernels {
namespace {

using enum ElementType;

void Constant(Call& call) {
  Tensor value;
  if (const Attribute* tensor = call.Find("value")) {
    value = tensor->AsTensor();
  } else if (const Attribute* integer = call.Find("value_int")) {
    value = Tensor::Scalar(integer->AsInt());
  } else if (const Attribute* integers = call.Find("value_ints")) {
    value = Tensor::Vector(integers->AsInts());
  } else if (const Attribute* number = call.Find("value_float")) {
    value = Tensor::Scalar(static_cast<float>(number->AsFloat()));
  } else if (const Attribute* numbers = call.Find("value_floats")) {
    value = Tensor::FromDoubles(kFloat32, {std::ssize(numbers->AsFloats())}, numbers->AsFloats());
  } else if (const Attribute* string = call.Find("value_string")) {
    value = Tensor::Strings({}, {string->AsString()});
  } else if (const Attribute* strings = call.Find("value_strings")) {
    value = Tensor::Strings({std::ssize(strings->AsStrings())}, strings->AsStrings());
  } else {
    Decline("a sparse constant stays sparse");
  }
  call.SetOutput(value);
}

void ConstantOfShape(Call& call) {
  const Attribute* given = call.Find("value");
  const Tensor value = given != nullptr ? given->AsTensor() : Tensor::Scalar(0.0F);
  Require(value.size() == 1);
  Sink sink(call, value.element_type(), call.RequiredInts("shape", 0));
  sink.Fill(Source(value));
  call.SetOutput(sink.Finish());
}

void IntegerRangeOf(Call& call) {
  const int64_t start = call.IntInput(0);
  const int64_t limit = call.IntInput(1);
  const int64_t delta = call.IntInput(2);
  if (delta == 0) Undefined("a range has a step of zero");
  uint64_t count = 0;
  if (delta > 0 ? start < limit : start > limit) {
    const uint64_t length = delta > 0 ? Subtract(limit, start) : Subtract(start, limit);
    const uint64_t step = delta > 0 ? delta : Subtract<int64_t>(0, delta);
    if (length > kMaxExactInDouble) DeclineDisputed("integers that no double holds");
    count = (length - 1) / step + 1;
  }
  if (start != limit &&
      (std::max(start, limit) > kMaxExactInDouble || std::min(start, limit) < -kMaxExactInDouble)) {
    DeclineDisputed("integers that no double holds");
  }
  Result<int64_t> range(call, call.input().element_type(), {static_cast<int64_t>(count)});
  for (int64_t i = 0; i < range.size(); ++i) range[i] = start + i * delta;
  call.SetOutput(range.Finish());
}

// The runtime adds the step again and again, as ONNX's definition of the function does.
template <class T>
void FloatRangeOf(Call& call) {
  const double start = call.FloatInput(0);
  const double limit = call.FloatInput(1);
  const double delta = call.FloatInput(2);
  if (delta == 0) Undefined("a range has a step of zero");
  const double count = std::max(std::ceil((limit - start) / delta), 0.0);
  if (!std::isfinite(count)) Undefined("a range has no finite length");
  const T narrow_count = std::ceil(static_cast<T>(limit - start) / static_cast<T>(delta));
  if (std::max<T>(narrow_count, 0) != count) DeclineDisputed("the length of a range of floats");
  Result<T> range(call, call.input().element_type(),
                  {static_cast<int64_t>(std::min<double>(count, kMaxExactInDouble))});
  auto value = static_cast<T>(start);
  for (int64_t i = 0; i < range.size(); ++i, value += static_cast<T>(delta)) range[i] = value;
  call.SetOutput(range.Finish());
}

void Range(Call& call) {
  const ElementType type = call.matching_input(1).element_type();
  Require(call.input(2).element_type() == type);
  if (IsSignedInteger(type)) return IntegerRangeOf(call);
  if (type == kFloat64) return FloatRangeOf<double>(call);
  RequireFloat(call.input());
  if (type != kFloat32 && call.TypeAttribute("stash_type", kFloat32) != kFloat32) DeclineType();
  FloatRangeOf<float>(call);
}

void EyeLike(Call& call) {
  const Shape& shape = call.input().shape();
  Require(shape.size() == 2);
  const int64_t k = Modest(call.Int("k", 0));
  Result<int64_t> eye(call, call.TypeAttribute("dtype", call.input().element_type()), shape);
  for (int64_t row = std::max<int64_t>(-k, 0); row < shape[0] && row + k < shape[1]; ++row) {
    eye[row * shape[1] + row + k] = 1;
  }
  call.SetOutput(eye.Finish());
}

// Of any numeric type, as if cast to int64.
Shape ReadTruncated(const Tensor& tensor) {
  if (!IsFloat(tensor.element_type())) return Read<int64_t>(tensor);
  return Write(kInt64, tensor.shape(), Read<double>(tensor)).ToInts();
}

void OneHot(Call& call) {
  const Tensor& indices = call.input(0);
  const Tensor& values = call.input(2);
  Require(call.input(1).size() == 1 && values.size() == 2);
  const int64_t depth = ReadTruncated(call.input(1))[0];
  Require(depth > 0);
  const size_t axis = Axis(call.Int("axis", -1), indices.rank() + 1);
  Sink sink(call, values.element_type(),
            Joined(Before(indices.shape(), axis), {&depth, 1}, From(indices.shape(), axis)));
  const Source off_and_on(values);
  sink.Fill(off_and_on);
  const Lanes lanes(sink.shape(), axis);
  const Shape positions = ReadTruncated(indices);
  for (int64_t lane = 0; lane < lanes.count(); ++lane) {
    const int64_t index = positions[lane];
    if (indices.DoubleAt(lane) != static_cast<double>(index)) DeclineDisputed("fractional indices");
    if (index < -depth || index >= depth) continue;
    if (index < 0 && call.opset() < 11) DeclineDisputed("negative indices before opset 11");
    sink.Copy(lanes.start(lane) + Position(index, depth) * lanes.inner, off_and_on, 1);
  }
  call.SetOutput(sink.Finish());
}

void NonZero(Call& call) {
  const Tensor& input = call.input();
  if (input.rank() == 0) DeclineDisputed("the positions in a scalar");
  call.SpendWork(input.size());
  const std::vector<double> values = Read<double>(input);
  const int64_t count = input.size() - std::ranges::count(values, 0.0);
  Result<int64_t> positions(call, kInt64, {std::ssize(input.shape()), count});
  Odometer at(input.shape());
  for (int64_t i = 0, found = 0; found < count; ++i, at.Next()) {
    if (values[i] == 0) continue;
    for (size_t axis = 0; axis < input.rank(); ++axis) positions[axis * count + found] = at[axis];
    ++found;
  }
  call.SetOutput(positions.Finish());
}

constexpr Kernel kGeneratorKernels[] = {
    {"Constant", Constant}, {"ConstantOfShape", ConstantOfShape},
    {"EyeLike", EyeLike},   {"NonZero", NonZero},
    {"OneHot", OneHot},     {"Range", Range},
};

}  // namespace

Kernels GeneratorKernels() { return kGeneratorKernels; }

}  // namespace tenon::onnx::kernels
