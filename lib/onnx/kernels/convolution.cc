// Convolutions of any rank, and Col2Im.

#include <algorithm>

#include "lib/onnx/kernels/numbers.h"
#include "lib/onnx/kernels/window.h"

namespace tenon::onnx::kernels {
namespace {

// The weight's first axis has the channels at the window's stops, and its second a group's share of
// the image's channels. Conv computes the former from the latter, and ConvTranspose the reverse.
void Convolve(Call& call, const Window& window, bool transposed) {
  const Tensor& input = RequireFloat(call.input(0));
  const Tensor& weight = call.matching_input(1);
  const int64_t groups = Modest(call.Int("group", 1));
  const int64_t batch = input.shape()[0];
  const int64_t filters = weight.shape()[0];
  const int64_t depth = weight.shape()[1];
  Require(groups > 0 && weight.size() > 0 && filters % groups == 0);
  const int64_t image_channels = Times(depth, groups);
  Require(input.shape()[1] == (transposed ? filters : image_channels));
  const int64_t channels = transposed ? image_channels : filters;
  Result<double> result(call, input.element_type(),
                        Joined(Shape{batch, channels}, transposed ? window.image : window.stops));
  const int64_t stops = Product(window.stops);
  const int64_t pixels = Product(window.image);
  const int64_t elements = Product(window.kernel);
  call.SpendWork(Times(Times(batch, stops), weight.size()));

  if (call.optional_input(2) != nullptr) {
    Require(call.matching_input(2).shape() == Shape{channels});
    const std::vector<double> bias = Read<double>(call.input(2));
    for (int64_t i = 0; i < result.size(); ++i) {
      result[i] = bias[i / (transposed ? pixels : stops) % channels];
    }
  }
  const std::vector<double> x = ReadFinite(input);
  const std::vector<double> w = ReadFinite(weight);
  Odometer at(window.stops);
  for (int64_t stop = 0; stop < stops && batch > 0; ++stop, at.Next()) {
    const std::vector<Tap> taps = Taps(window, at);
    for (int64_t map = 0; map < batch * filters; ++map) {
      const int64_t filter = map % filters;
      const int64_t first_plane =
          map / filters * image_channels + filter / (filters / groups) * depth;
      for (int64_t c = 0; c < depth; ++c) {
        const double* factors = &w[(filter * depth + c) * elements];
        const int64_t plane = (first_plane + c) * pixels;
        if (transposed) {
          for (const Tap tap : taps) {
            result[plane + tap.pixel] += x[map * stops + stop] * factors[tap.element];
          }
        } else {
          double sum = 0;
          for (const Tap tap : taps) sum += x[plane + tap.pixel] * factors[tap.element];
          result[map * stops + stop] += sum;
        }
      }
    }
  }
  call.SetOutput(result.Finish());
}

Window WindowOfWeight(const Call& call) {
  Require(call.input(0).rank() >= 3 && call.input(0).rank() == call.input(1).rank());
  return {call, From(call.input(1).shape(), 2)};
}

void Conv(Call& call) {
  Window window = WindowOfWeight(call);
  window.SlideOver(From(call.input().shape(), 2));
  Convolve(call, window, /*transposed=*/false);
}

void ConvTranspose(Call& call) {
  Window window = WindowOfWeight(call);
  window.stops = Joined(From(call.input().shape(), 2), {});
  const Shape extra = call.Ints("output_padding").value_or(Shape(window.rank()));
  const std::optional<Shape> wanted = call.Ints("output_shape");
  Require(extra.size() == window.rank() && (!wanted || wanted->size() == window.rank()));
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t stride = window.strides[axis];
    Require(Modest(window.stops[axis]) > 0 && Modest(extra[axis]) >= 0);
    const int64_t full = stride * (window.stops[axis] - 1) + window.reach(axis) + extra[axis];
    int64_t size = full - window.before[axis] - window.after[axis];
    if (wanted || window.pads_to_same()) {
      size = wanted ? Modest((*wanted)[axis]) : window.stops[axis] * stride;
      if (!wanted && size > full) DeclineDisputed("automatic padding that comes out negative");
      window.SetPadding(axis, full - size);
    }
    Require(size > 0);
    window.image.push_back(size);
  }
  Convolve(call, window, /*transposed=*/true);
}

void Col2Im(Call& call) {
  const Tensor& input = RequireFloat(call.input());
  Window window(call, call.RequiredInts("block_shape", 2));
  window.SlideOver(call.RequiredInts("image_shape", 1));
  const int64_t elements = Product(window.kernel);
  const int64_t stops = Product(window.stops);
  const Shape& shape = input.shape();
  Require(shape.size() == 3 && shape[1] % elements == 0 && shape[2] == stops && input.size() > 0);
  Result<double> result(call, input.element_type(),
                        Joined(Shape{shape[0], shape[1] / elements}, window.image));
  call.SpendWork(input.size());
  const int64_t pixels = Product(window.image);
  const std::vector<double> columns = Read<double>(input);
  Odometer at(window.stops);
  for (int64_t stop = 0; stop < stops; ++stop, at.Next()) {
    for (const Tap tap : Taps(window, at)) {
      for (int64_t plane = 0; plane * pixels < result.size(); ++plane) {
        result[plane * pixels + tap.pixel] +=
            columns[(plane * elements + tap.element) * stops + stop];
      }
    }
  }
  call.SetOutput(result.Finish());
}

constexpr Kernel kConvolutionKernels[] = {
    {"Col2Im", Col2Im}, {"Conv", Conv}, {"ConvTranspose", ConvTranspose}};

}  // namespace

Kernels ConvolutionKernels() { return kConvolutionKernels; }

}  // namespace tenon::onnx::kernels
