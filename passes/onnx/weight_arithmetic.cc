#include "passes/onnx/weight_arithmetic.h"

#include <cmath>
#include <cstring>
#include <limits>

namespace tenon::onnx::rules {
namespace {

// The tensor, unless a value overflows.
std::optional<Tensor> Rounded(ElementType type, const Shape& shape,
                              std::span<const double> values) {
  Tensor tensor = Tensor::FromDoubles(type, shape, values);
  return AllFinite(tensor.ToDoubles()) ? std::optional(std::move(tensor)) : std::nullopt;
}

// Calls `visit(first element, count, channel)` for each run of elements in one channel.
template <class Visit>
void ForEachRun(const Shape& shape, Channels channels, const Visit& visit) {
  const std::span<const int64_t> sizes(shape);
  const int64_t rows = *CountElements(sizes.first(channels.axis));
  const int64_t width = shape[channels.axis];
  const int64_t run = *CountElements(sizes.subspan(channels.axis + 1));
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t group = row / (rows / channels.groups);
    for (int64_t i = 0; i < width; ++i) visit((row * width + i) * run, run, group * width + i);
  }
}

bool HasChannels(const Tensor& weight, Channels channels, size_t count) {
  return channels.axis < weight.rank() && channels.groups >= 1 &&
         weight.shape()[0] % channels.groups == 0 &&
         weight.shape()[channels.axis] * channels.groups == static_cast<int64_t>(count);
}

// The largest magnitude at each index of `axis`.
std::vector<double> Peaks(std::span<const double> values, const Shape& shape, size_t axis) {
  std::vector<double> peaks(shape[axis]);
  ForEachRun(shape, {axis}, [&](int64_t first, int64_t count, int64_t index) {
    for (const double value : values.subspan(first, count))
      peaks[index] = std::max(peaks[index], std::abs(value));
  });
  return peaks;
}

bool IsSubnormalHalf(double peak) { return peak > 0 && peak < 0x1p-14; }

// Whether a whole row or column shrinks to where float16 has few digits. Its input may be as large
// as its weights are small.
bool FlushesHalfLine(const Tensor& weight, std::span<const double> scaled) {
  const std::vector<double> original = weight.ToDoubles();
  for (size_t axis = 0; axis < weight.rank(); ++axis) {
    const std::vector<double> before = Peaks(original, weight.shape(), axis);
    const std::vector<double> after = Peaks(scaled, weight.shape(), axis);
    for (size_t i = 0; i < after.size(); ++i) {
      if (IsSubnormalHalf(after[i]) && after[i] < before[i]) return true;
    }
  }
  return false;
}

}  // namespace

bool AllFinite(std::span<const double> values) {
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
}

std::optional<Tensor> ScaledWeight(const Tensor& weight, Channels channels,
                                   std::span<const double> scale) {
  if (!IsIeeeFloat(weight.element_type()) || weight.size() == 0) return std::nullopt;
  if (scale.size() == 1) {
    channels = {};
  } else if (!HasChannels(weight, channels, scale.size())) {
    return std::nullopt;
  }
  const Shape shape = scale.size() == 1 ? Shape{1, weight.size()} : weight.shape();
  if (weight.element_type() == ElementType::kFloat32) {
    // Most of a model's bytes pass through here, so they are read in place, and once.
    const std::byte* const source = weight.bytes().data();
    // Training leaves smaller weights than this in dead channels, and they may vanish.
    constexpr float kLeastOrdinary = 0x1p-80F;
    int out_of_range = 0;
    Tensor scaled = Tensor::Build<float>(weight.shape(), [&](std::span<float> out) {
      ForEachRun(shape, channels, [&](int64_t first, int64_t count, int64_t channel) {
        const double factor = scale[channel];
        for (int64_t i = first; i < first + count; ++i) {
          float value = 0;
          std::memcpy(&value, source + i * sizeof(float), sizeof(float));
          out[i] = static_cast<float>(value * factor);
          const bool is_flushed = std::abs(out[i]) < std::numeric_limits<float>::min() &&
                                  std::abs(value) >= kLeastOrdinary && factor != 0;
          out_of_range |= std::isfinite(out[i]) && !is_flushed ? 0 : 1;
        }
      });
    });
    return out_of_range == 0 ? std::optional(std::move(scaled)) : std::nullopt;
  }
  std::vector<double> values = weight.ToDoubles();
  std::vector<double> peaks(scale.size());
  ForEachRun(shape, channels, [&](int64_t first, int64_t count, int64_t channel) {
    for (double& value : std::span(values).subspan(first, count)) {
      value *= scale[channel];
      peaks[channel] = std::max(peaks[channel], std::abs(value));
    }
  });
  if (weight.element_type() == ElementType::kFloat16 &&
      (std::ranges::any_of(peaks, IsSubnormalHalf) || FlushesHalfLine(weight, values))) {
    return std::nullopt;
  }
  return Rounded(weight.element_type(), weight.shape(), values);
}

std::optional<Tensor> MappedBias(const Tensor& bias, const Affine& affine) {
  if (!IsIeeeFloat(bias.element_type()) || bias.size() == 0) return std::nullopt;
  Shape shape = bias.shape();
  std::vector<double> values = bias.ToDoubles();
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
  if (shift.size() > 1 && !HasChannels(weight, inputs, shift.size())) return std::nullopt;
  const std::vector<double> values = weight.ToDoubles();
  std::vector<double> response(weight.shape()[1 - inputs.axis]);
  const int64_t row = weight.size() / weight.shape()[0];
  ForEachRun(weight.shape(), inputs, [&](int64_t first, int64_t count, int64_t channel) {
    for (int64_t i = first; i < first + count; ++i) {
      response[inputs.axis == 1 ? i / row : i % row] += values[i] * shift[channel % shift.size()];
    }
  });
  return response;
}

}  // namespace tenon::onnx::rules
