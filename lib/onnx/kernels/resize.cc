// Resize and Upsample, one axis after another. Scales and coordinates are float32, as in ONNX
// Runtime: which neighbour is nearest often hangs on their last bit.

#include <algorithm>

#include "lib/onnx/kernels/cells.h"
#include "lib/onnx/kernels/interpolation.h"
#include "lib/onnx/kernels/numbers.h"

namespace tenon::onnx::kernels {
namespace {

constexpr std::string_view kCrop = "tf_crop_and_resize";

struct ResizedAxis {
  int64_t from = 0;
  int64_t to = 0;
  float scale = 1;
  float roi_start = 0;
  float roi_end = 1;

  bool is_unchanged() const { return from == to && scale == 1 && roi_start == 0 && roi_end == 1; }
};

// Before opset 11 there is one transformation and one way to round.
bool IsOld(const Call& call) { return call.opset() < 11; }

std::string_view Transformation(const Call& call) {
  return IsOld(call) ? "asymmetric" : call.String("coordinate_transformation_mode", "half_pixel");
}

// Nothing for an operand that is absent or empty.
std::vector<float> Floats(const Call& call, size_t operand) {
  const Tensor* tensor = call.optional_input(operand);
  if (tensor == nullptr) return {};
  const std::vector<double> values = ReadFinite(*tensor);
  return {values.begin(), values.end()};
}

int64_t ToSize(float size) {
  if (!(size >= 0 && size < 0x1p30F)) Decline("a size or an offset is too large");
  return static_cast<int64_t>(size);
}

void ApplyScales(const Call& call, const std::vector<float>& scales,
                 const std::vector<ResizedAxis*>& axes) {
  Require(scales.size() == axes.size());
  const std::string_view transformation = Transformation(call);
  for (size_t i = 0; i < axes.size(); ++i) {
    ResizedAxis& axis = *axes[i];
    Require(scales[i] > 0);
    axis.scale = scales[i];
    axis.to = ToSize(axis.scale * static_cast<float>(axis.from));
    const double exact = double{axis.scale} * static_cast<double>(axis.from);
    const auto rounded = static_cast<double>(axis.to);
    // Some transformations use the new length, which the reference takes before rounding.
    const bool uses_length = transformation == "align_corners" || transformation == kCrop ||
                             (transformation == "pytorch_half_pixel" && axis.to == 1);
    if ((uses_length ? exact : std::floor(exact)) != rounded ||
        axis.roi_end - axis.roi_start != 1) {
      DeclineDisputed("the length of a scaled axis");
    }
  }
}

void ApplySizes(const Call& call, const Shape& sizes, const std::vector<ResizedAxis*>& axes) {
  Require(sizes.size() == axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    Require(Modest(sizes[i]) >= 0 && axes[i]->from > 0);
    axes[i]->to = sizes[i];
    axes[i]->scale = static_cast<float>(sizes[i]) / static_cast<float>(axes[i]->from);
  }
  const std::string_view policy = call.String("keep_aspect_ratio_policy", "stretch");
  if (policy == "stretch") return;
  Require(policy == "not_larger" || policy == "not_smaller");
  const auto [least, most] = std::ranges::minmax(axes, {}, &ResizedAxis::scale);
  const float scale = (policy == "not_larger" ? least : most)->scale;
  for (ResizedAxis* axis : axes) {
    axis->scale = scale;
    axis->to = ToSize(std::round(scale * static_cast<float>(axis->from)));
  }
}

std::vector<ResizedAxis> PlanAxes(const Call& call) {
  std::vector<ResizedAxis> all;
  for (const int64_t size : call.input().shape()) all.push_back({.from = size, .to = size});
  std::vector<ResizedAxis*> axes;
  for (const size_t axis : Axes(call.Ints("axes").value_or(Iota(all.size())), all.size())) {
    axes.push_back(&all[axis]);
  }
  Require(!axes.empty());
  if (Transformation(call) == kCrop) {
    const std::vector<float> roi = Floats(call, 1);
    Require(roi.size() == 2 * axes.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i]->roi_start = roi[i];
      axes[i]->roi_end = roi[axes.size() + i];
    }
  }
  std::vector<float> scales = Floats(call, IsOld(call) ? 1 : 2);
  if (const Attribute* given = call.Find("scales")) {
    scales.assign(given->AsFloats().begin(), given->AsFloats().end());
  }
  const Shape sizes = call.Ints("sizes", 3).value_or(Shape());
  Require(scales.empty() != sizes.empty());
  if (sizes.empty()) {
    ApplyScales(call, scales, axes);
  } else {
    ApplySizes(call, sizes, axes);
  }
  return all;
}

// Where a position of the result lies in the input.
float SourceCoordinate(std::string_view transformation, const ResizedAxis& axis, int64_t position) {
  const auto x = static_cast<float>(position);
  const auto from = static_cast<float>(axis.from);
  const auto to = static_cast<float>(axis.to);
  const float half_pixel = (x + 0.5F) / axis.scale - 0.5F;
  if (transformation == "half_pixel") return half_pixel;
  if (transformation == "asymmetric") return x / axis.scale;
  if (transformation == "pytorch_half_pixel") return axis.to > 1 ? half_pixel : 0;
  if (transformation == "tf_half_pixel_for_nn") return (x + 0.5F) / axis.scale;
  if (transformation == "align_corners") return axis.to > 1 ? x * (from - 1) / (to - 1) : 0;
  if (transformation == "half_pixel_symmetric") {
    const float offset = from / 2 * (1 - to / (axis.scale * from));
    return static_cast<float>(offset + (x + 0.5) / axis.scale - 0.5);
  }
  Require(transformation == kCrop);
  if (axis.to == 1) return static_cast<float>(0.5 * (axis.roi_start + axis.roi_end) * (from - 1));
  return axis.roi_start * (from - 1) + x * (axis.roi_end - axis.roi_start) * (from - 1) / (to - 1);
}

int64_t Nearest(const Call& call, const ResizedAxis& axis, float x) {
  const std::string_view old_mode = axis.scale < 1 ? "ceil" : "floor";
  const std::string_view mode =
      IsOld(call) ? old_mode : call.String("nearest_mode", "round_prefer_floor");
  x = std::clamp(x, 0.0F, static_cast<float>(axis.from - 1));
  const float fraction = x - std::floor(x);
  bool up = false;
  if (mode == "round_prefer_floor") {
    up = fraction > 0.5F;
  } else if (mode == "round_prefer_ceil") {
    up = fraction >= 0.5F;
  } else {
    Require(mode == "ceil" || mode == "floor");
    up = mode == "ceil" && fraction > 0;
  }
  return std::min(static_cast<int64_t>(x) + (up ? 1 : 0), axis.from - 1);
}

std::vector<Weight> Interpolation(const Call& call, const ResizedAxis& axis, bool cubic, double x) {
  const double squeeze = call.Flag("antialias") ? std::min<double>(axis.scale, 1) : 1;
  const double radius = (cubic ? 2 : 1) / squeeze;
  const double a = call.Float("cubic_coeff_a", -0.75F);
  const bool exclude_outside = call.Flag("exclude_outside");
  std::vector<Weight> weights;
  double total = 0;
  const auto end = static_cast<int64_t>(std::ceil(x + radius));
  for (auto i = static_cast<int64_t>(std::floor(x - radius)) + 1; i < end; ++i) {
    if (exclude_outside && (i < 0 || i >= axis.from)) continue;
    const double distance = std::abs(static_cast<double>(i) - x) * squeeze;
    weights.push_back({std::clamp<int64_t>(i, 0, axis.from - 1),
                       cubic ? CubicWeight(distance, a) : 1 - distance});
    total += weights.back().factor;
  }
  if (total == 0) DeclineDisputed("positions outside the input");
  for (Weight& weight : weights) weight.factor /= total;
  return weights;
}

void ResizeAxis(Call& call, const ResizedAxis& axis, const Lanes& lanes,
                std::vector<double>& values, std::vector<bool>& outside) {
  const std::string_view mode = call.String("mode", "nearest");
  const std::string_view transformation = Transformation(call);
  const int64_t size = Times(lanes.count(), axis.to);
  call.RequireScratch(Times(size, sizeof(double)));
  call.SpendWork(Times(size, 4 + (call.Flag("antialias") ? 8 * axis.from / axis.to : 0)));
  std::vector<double> resized(size);
  outside.resize(axis.to);
  for (int64_t position = 0; position < axis.to; ++position) {
    const float x = SourceCoordinate(transformation, axis, position);
    outside[position] =
        transformation == kCrop && !(x >= 0 && x <= static_cast<float>(axis.from - 1));
    if (outside[position]) continue;
    const std::vector<Weight> weights = mode == "nearest"
                                            ? std::vector<Weight>{{Nearest(call, axis, x), 1}}
                                            : Interpolation(call, axis, mode == "cubic", x);
    for (int64_t outer = 0; outer < lanes.outer; ++outer) {
      double* to = &resized[(outer * axis.to + position) * lanes.inner];
      for (const Weight weight : weights) {
        const double* from = &values[(outer * axis.from + weight.index) * lanes.inner];
        for (int64_t i = 0; i < lanes.inner; ++i) to[i] += weight.factor * from[i];
      }
    }
  }
  values = std::move(resized);
}

void Resize(Call& call) {
  const Tensor& input = call.input();
  const ElementType type = input.element_type();
  const std::string_view mode = call.String("mode", "nearest");
  Require(mode == "nearest" || mode == "linear" || mode == "cubic");
  // Doubles carry integers of up to 32 bits through unchanged.
  if (mode != "nearest" || BitWidth(type) > 32) RequireFloat(input);
  const std::vector<ResizedAxis> axes = PlanAxes(call);
  const std::string_view transformation = Transformation(call);
  Shape wanted;
  for (const ResizedAxis& axis : axes) {
    wanted.push_back(axis.to);
    // The runtime copies along some axes that keep their length, whatever the coordinates say.
    if (axis.from == axis.to && axis.from > 1 && !axis.is_unchanged()) {
      DeclineDisputed("resizing to the same length");
    }
  }
  if (transformation == "tf_half_pixel_for_nn" && mode != "nearest") {
    DeclineDisputed("resizing to the same length");
  }
  if (call.SpendOn(type, wanted) == 0) return call.SetOutput(Write<double>(type, wanted, {}));

  std::vector<double> values = mode == "nearest" ? Read<double>(input) : ReadFinite(input);
  std::vector<std::vector<bool>> outside(axes.size());
  Shape shape = input.shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].is_unchanged()) continue;
    ResizeAxis(call, axes[i], Lanes(shape, i), values, outside[i]);
    shape[i] = axes[i].to;
  }
  const double extrapolated = call.Float("extrapolation_value", 0);
  for (size_t i = 0; i < axes.size() && transformation == kCrop; ++i) {
    const Lanes lanes(shape, i);
    for (int64_t k = 0; k < std::ssize(values) && !outside[i].empty(); ++k) {
      if (outside[i][k / lanes.inner % lanes.size]) values[k] = extrapolated;
    }
  }
  call.SetOutput(Write(type, shape, values));
}

constexpr Kernel kResizeKernels[] = {{"Resize", Resize}, {"Upsample", Resize}};

}  // namespace

Kernels ResizeKernels() { return kResizeKernels; }

}  // namespace tenon::onnx::kernels
