#include "passes/onnx/fusions/weight_arithmetic.h"

#include <cmath>

#include "tenon/ir/float_ranges.h"

namespace tenon::onnx::rules {
namespace {

// The tensor, unless a value overflows.
std::optional<Tensor> Rounded(ElementType type, const Shape& shape,
                              std::span<const double> values) {
  Tensor tensor = Tensor::FromDoubles(type, shape, values);
  return AllFinite(tensor.ToDoubles()) ? std::optional(std::move(tensor)) : std::nullopt;
}

}  // namespace

bool AllFinite(std::span<const double> values) {
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
}

bool HasHugeElement(const Tensor& tensor) {
  const double huge = HugeFactor(tensor.element_type());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (std::abs(tensor.DoubleAt(i)) >= huge) return true;
  }
  return false;
}

std::optional<Tensor> MappedBias(const Tensor& bias, const Affine& affine) {
  if (!IsIeeeFloat(bias.element_type()) || bias.size() == 0) return std::nullopt;
  Shape shape = bias.shape();
  std::vector<double> values = bias.ToDoubles();
  // Adding such a bias can overflow, which the scale would hide.
  const double limit = LargestFloat(bias.element_type()) / 2;
  const auto is_near_end = [&](double value) { return std::abs(value) > limit; };
  if (!affine.scale.empty() && std::ranges::any_of(values, is_near_end)) return std::nullopt;
  int64_t run = 1;
  if (!affine.is_uniform()) {
    if (std::ssize(shape) < -affine.axis)
      shape.insert(shape.begin(), -affine.axis - shape.size(), 1);
    int64_t& channels = shape[shape.size() + affine.axis];
    if (values.size() == 1) {
      channels = std::ssize(values = std::vector(affine.channels(), values[0]));
    }
    if (channels != static_cast<int64_t>(affine.channels())) return std::nullopt;
    run = *CountElements(std::span(shape).last(-affine.axis - 1));
  }
  std::vector<double> mapped(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    mapped[i] = values[i] * affine.ScaleAt(i / run) + affine.ShiftAt(i / run);
  }
  if (affine.scale.empty() && !AddsWithoutCancelling(values, mapped)) return std::nullopt;
  return Rounded(bias.element_type(), shape, mapped);
}

std::optional<std::vector<double>> Response(const Tensor& weight, Channels inputs,
                                            std::span<const double> shift) {
  if (!IsIeeeFloat(weight.element_type()) || weight.size() == 0 || weight.rank() < 2)
    return std::nullopt;
  if (shift.size() == 1) inputs.groups = 1;
  if (shift.size() > 1 && inputs.CountIn(weight.shape()) != std::ssize(shift)) return std::nullopt;
  const int64_t rows = weight.shape()[0];
  const int64_t columns = weight.shape()[1];
  const int64_t run = weight.size() / rows / columns;
  std::vector<double> response(inputs.axis == 1 ? rows : columns);
  const std::vector<double> all = weight.ToDoubles();
  for (int64_t row = 0; row < rows; ++row) {
    const double* values = &all[row * columns * run];
    const int64_t first_channel = row / (rows / inputs.groups) * columns;
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t channel = inputs.axis == 1 ? first_channel + column : row;
      const double term = shift[shift.size() == 1 ? 0 : channel];
      double& sum = response[inputs.axis == 1 ? row : column];
      for (int64_t i = column * run; i < (column + 1) * run; ++i) sum += values[i] * term;
    }
  }
  return response;
}

}  // namespace tenon::onnx::rules
