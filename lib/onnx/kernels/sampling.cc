// Operators that read an image at fractional positions which another tensor gives.

#include <algorithm>

#include "lib/onnx/kernels/interpolation.h"
#include "lib/onnx/kernels/numbers.h"

namespace tenon::onnx::kernels {
namespace {

// Building the weights of one sample costs about this many elementary operations.
constexpr int64_t kWorkPerSample = 64;

using Weights = std::vector<Weight>;

// The weights on the row-major pixels so far, and on one more axis of `size`.
Weights Extend(const Weights& pixels, const Weights& axis, int64_t size) {
  Weights result;
  for (const Weight a : pixels) {
    for (const Weight b : axis) result.push_back({a.index * size + b.index, a.factor * b.factor});
  }
  return result;
}

double Sample(const double* plane, const Weights& weights) {
  double sum = 0;
  for (const Weight weight : weights) sum += weight.factor * plane[weight.index];
  return sum;
}

// Those of the neighbours of `x`, which may lie outside the image.
Weights Neighbours(double x, bool cubic) {
  if (std::abs(x) > 0x1p30) Decline("a size or an offset is too large");
  const auto below = static_cast<int64_t>(std::floor(x));
  Weights weights;
  for (int64_t i = below - (cubic ? 1 : 0); i <= below + (cubic ? 2 : 1); ++i) {
    const double distance = std::abs(static_cast<double>(i) - x);
    weights.push_back({i, cubic ? CubicWeight(distance, -0.75) : 1 - distance});
  }
  return weights;
}

Weights Inside(Weights weights, int64_t size) {
  std::erase_if(weights, [=](Weight weight) { return weight.index < 0 || weight.index >= size; });
  return weights;
}

struct GridOptions {
  std::string_view mode;
  std::string_view padding;
  bool align_corners;
};

Weights GridWeights(const GridOptions& options, double normalized, int64_t size) {
  const auto last = static_cast<double>(size - 1);
  const double low = options.align_corners ? 0 : -0.5;
  const double length = last - 2 * low;
  const auto pad = [&](double x) {
    if (options.padding == "reflection" && length > 0) {
      x = low + std::abs(std::remainder(x - low, 2 * length));
    }
    return options.padding == "zeros" ? x : std::clamp(x, 0.0, last);
  };
  const double x = low + (normalized + 1) / 2 * length;
  Weights weights = Neighbours(x, options.mode.ends_with("cubic"));
  if (options.mode == "nearest") {
    const double excess = weights[0].factor - 0.5;
    if (excess != 0 && std::abs(excess) < 1e-6 * (std::abs(x) + last + 1)) {
      DeclineDisputed("which neighbour is nearest");
    }
    weights = {
        {weights[excess > 0 || (excess == 0 && weights[0].index % 2 == 0) ? 0 : 1].index, 1}};
  }
  for (Weight& weight : weights) {
    weight.index = std::llround(pad(static_cast<double>(weight.index)));
  }
  return Inside(weights, size);
}

void GridSample(Call& call) {
  const Tensor& input = call.input(0);
  const Tensor& grid = call.input(1);
  Require(input.rank() >= 3 && grid.rank() == input.rank() && grid.shape()[0] == input.shape()[0]);
  const Sizes image = From(input.shape(), 2);
  Require(grid.shape().back() == std::ssize(image) && Product(image) > 0);
  const GridOptions options{call.String("mode", "linear"), call.String("padding_mode", "zeros"),
                            call.Flag("align_corners")};
  Require(options.mode == "nearest" || options.mode.ends_with("linear") ||
          options.mode.ends_with("cubic"));
  Require(options.padding == "zeros" || options.padding == "border" ||
          options.padding == "reflection");
  const Sizes samples = From(grid.shape(), 1).first(image.size());
  const int64_t neighbours = Product(Shape(image.size(), 4));
  call.RequireScratch(Times(neighbours, sizeof(Weight)));
  Result<double> result(call, input.element_type(), Joined(Before(input.shape(), 2), samples),
                        Plus(neighbours, kWorkPerSample));
  const std::vector<double> x = ReadFinite(input);
  const std::vector<double> points = ReadFinite(grid);
  const int64_t channels = input.shape()[1];
  const int64_t count = Product(samples);
  for (int64_t point = 0; point * channels < result.size(); ++point) {
    Weights weights = {{0, 1}};
    for (size_t axis = 0; axis < image.size(); ++axis) {
      const double normalized = points[(point + 1) * image.size() - 1 - axis];
      weights = Extend(weights, GridWeights(options, normalized, image[axis]), image[axis]);
    }
    for (int64_t c = 0; c < channels; ++c) {
      const int64_t plane = point / count * channels + c;
      result[plane * count + point % count] = Sample(&x[plane * Product(image)], weights);
    }
  }
  call.SetOutput(result.Finish());
}

// The samples along one axis of a region: `per_bin` for each bin.
struct RegionAxis {
  RegionAxis(Call& call, double start, double end, int64_t bins, int64_t size) {
    const bool half_pixel = call.opset() >= 16 && call.String("coordinate_transformation_mode",
                                                              "half_pixel") == "half_pixel";
    const float scale = call.Float("spatial_scale", 1);
    const float shift = half_pixel ? 0.5F : 0;
    const float first = static_cast<float>(start) * scale - shift;
    float length = static_cast<float>(end) * scale - shift - first;
    if (!half_pixel) length = std::max(length, 1.0F);
    const float bin = length / static_cast<float>(bins);
    if (!(bin > 0 && bin < 0x1p30F)) DeclineDisputed("a region that is empty or huge");
    per_bin = Modest(call.Int("sampling_ratio", 0));
    if (per_bin <= 0) per_bin = static_cast<int64_t>(std::ceil(bin));
    call.RequireScratch(Times(bins * per_bin, sizeof(Weights) + 2 * sizeof(Weight)));
    for (int64_t i = 0; i < bins; ++i) {
      for (int64_t k = 0; k < per_bin; ++k) {
        const float x = first + static_cast<float>(i) * bin +
                        (static_cast<float>(k) + 0.5F) * bin / static_cast<float>(per_bin);
        const auto last = static_cast<float>(size - 1);
        samples.push_back(x >= -1 && x <= last + 1
                              ? Inside(Neighbours(std::clamp(x, 0.0F, last), false), size)
                              : Weights());
      }
    }
  }

  int64_t per_bin;
  std::vector<Weights> samples;
};

void RoiAlign(Call& call) {
  const Tensor& input = call.input(0);
  const Shape& shape = input.shape();
  const Shape images = call.RequiredInts("batch_indices", 2);
  Require(shape.size() == 4 && input.size() > 0 &&
          call.input(1).shape() == Shape{std::ssize(images), 4});
  if (call.String("mode", "avg") != "avg") DeclineDisputed("the maximum of interpolated values");
  const int64_t height = Modest(call.Int("output_height", 1));
  const int64_t width = Modest(call.Int("output_width", 1));
  Require(height > 0 && width > 0);
  Result<double> result(call, input.element_type(), {std::ssize(images), shape[1], height, width});
  const std::vector<double> x = ReadFinite(input);
  const std::vector<double> corners = ReadFinite(call.input(1));
  for (int64_t region = 0; region < std::ssize(images); ++region) {
    if (images[region] < 0) Undefined("an index is out of range");
    const int64_t first_plane = Position(images[region], shape[0]) * shape[1];
    const double* box = &corners[4 * region];
    const RegionAxis columns(call, box[0], box[2], width, shape[3]);
    const RegionAxis rows(call, box[1], box[3], height, shape[2]);
    call.SpendWork(Times(Times(height * rows.per_bin, width * columns.per_bin),
                         4 * shape[1] + kWorkPerSample));
    const auto count = static_cast<double>(rows.per_bin * columns.per_bin);
    for (int64_t row = 0; row < std::ssize(rows.samples); ++row) {
      for (int64_t column = 0; column < std::ssize(columns.samples); ++column) {
        const Weights weights = Extend(rows.samples[row], columns.samples[column], shape[3]);
        for (int64_t c = 0; c < shape[1]; ++c) {
          result[((region * shape[1] + c) * height + row / rows.per_bin) * width +
                 column / columns.per_bin] +=
              Sample(&x[(first_plane + c) * shape[2] * shape[3]], weights) / count;
        }
      }
    }
  }
  call.SetOutput(result.Finish());
}

constexpr Kernel kSamplingKernels[] = {{"GridSample", GridSample}, {"RoiAlign", RoiAlign}};

}  // namespace

Kernels SamplingKernels() { return kSamplingKernels; }

}  // namespace tenon::onnx::kernels
