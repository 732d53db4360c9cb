// Operators that read a shape, or give the same data another one. They spend no bytes on the data.

#include <algorithm>

#include "lib/core/support/limits.h"
#include "lib/onnx/kernels/cells.h"

namespace tenon::onnx::kernels {
namespace {

void Identity(Call& call) { call.SetOutput(call.input()); }

void Reshape(Call& call) {
  const Tensor& data = call.input();
  Shape shape = call.RequiredInts("shape", 1);
  Require(shape.size() <= kMaxRank);
  const bool allow_zero = call.Flag("allowzero");
  int64_t* inferred = nullptr;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && !allow_zero) {
      Require(axis < data.rank());
      shape[axis] = data.shape()[axis];
    } else if (shape[axis] < 0) {
      Require(shape[axis] == -1 && inferred == nullptr);
      inferred = &(shape[axis] = 1);
    }
  }
  if (inferred != nullptr) {
    Require(Product(shape) != 0);
    *inferred = data.size() / Product(shape);
  }
  Require(Product(shape) == data.size());
  call.SetOutput(data.Reshaped(shape));
}

void Flatten(Call& call) {
  const Tensor& data = call.input();
  const int64_t given = call.Int("axis", 1);
  const size_t axis = given == std::ssize(data.shape()) ? data.rank() : Axis(given, data.rank());
  call.SetOutput(
      data.Reshaped({Product(Before(data.shape(), axis)), Product(From(data.shape(), axis))}));
}

void Squeeze(Call& call) {
  const Tensor& data = call.input();
  constexpr int64_t kDropped = -1;
  Shape shape = data.shape();
  const std::optional<Shape> axes = call.Ints("axes", 1);
  if (!axes) {
    std::erase(shape, 1);
  } else if (axes->empty() && std::ranges::count(shape, 1) > 0) {
    DeclineDisputed("an empty list of axes");
  } else {
    for (const size_t axis : Axes(*axes, data.rank())) {
      Require(shape[axis] == 1);
      shape[axis] = kDropped;
    }
    std::erase(shape, kDropped);
  }
  call.SetOutput(data.Reshaped(shape));
}

void Unsqueeze(Call& call) {
  const Tensor& data = call.input();
  const Shape given = call.RequiredInts("axes", 1);
  Require(data.rank() + given.size() <= kMaxRank);
  std::vector<size_t> axes = Axes(given, data.rank() + given.size());
  std::ranges::sort(axes);
  Shape shape = data.shape();
  for (const size_t axis : axes) shape.insert(shape.begin() + axis, 1);
  call.SetOutput(data.Reshaped(shape));
}

void ShapeOf(Call& call) {
  const Shape& shape = call.input().shape();
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(call.Int("start", 0));
  const int64_t end = std::max(start, bound(call.Int("end", rank)));
  call.SpendOn(ElementType::kInt64, {end - start});
  call.SetOutput(Tensor::Vector(Shape(shape.begin() + start, shape.begin() + end)));
}

void Size(Call& call) {
  call.SpendOn(ElementType::kInt64, {});
  call.SetOutput(Tensor::Scalar(call.input().size()));
}

void Dropout(Call& call) {
  const bool is_training = call.optional_input(2) != nullptr && call.IntInput(2) != 0;
  if (is_training && (call.optional_input(1) == nullptr || call.FloatInput(1) != 0)) {
    Decline("the result is random");
  }
  call.SetOutput(call.input());
  // Before opset 12 the mask is unspecified outside training, so a node whose mask is used stays.
  if (call.num_outputs() < 2 || call.opset() < 12) return;
  Sink mask(call, ElementType::kBool, call.input().shape());
  const Tensor kept = Tensor::Scalar(true);
  mask.Fill(Source(kept));
  call.SetOutput(1, mask.Finish());
}

// A tensor stands for an optional that holds it.
void OptionalHasElement(Call& call) {
  call.SpendOn(ElementType::kBool, {});
  call.SetOutput(Tensor::Scalar(call.optional_input(0) != nullptr));
}

constexpr Kernel kReshapeKernels[] = {
    {"Dropout", Dropout},
    {"Flatten", Flatten},
    {"Identity", Identity},
    {"OptionalGetElement", Identity},
    {"OptionalHasElement", OptionalHasElement},
    {"Reshape", Reshape},
    {"Shape", ShapeOf},
    {"Size", Size},
    {"Squeeze", Squeeze},
    {"Unsqueeze", Unsqueeze},
};

}  // namespace

Kernels ReshapeKernels() { return kReshapeKernels; }

}  // namespace tenon::onnx::kernels
