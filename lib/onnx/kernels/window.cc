#include "lib/onnx/kernels/window.h"

#include <algorithm>

namespace tenon::onnx::kernels {
namespace {

Shape AtLeast(int64_t least, Shape values, size_t count) {
  Require(values.size() == count);
  for (const int64_t value : values) Require(Modest(value) >= least);
  return values;
}

}  // namespace

Window::Window(const Call& call, Sizes kernel_shape)
    : kernel(AtLeast(1, Joined(kernel_shape, {}), kernel_shape.size())),
      strides(AtLeast(1, call.Ints("strides").value_or(Shape(rank(), 1)), rank())),
      dilations(AtLeast(1, call.Ints("dilations").value_or(Shape(rank(), 1)), rank())),
      auto_pad(call.String("auto_pad", "NOTSET")) {
  Require(rank() > 0 && call.Ints("kernel_shape").value_or(kernel) == kernel);
  const Shape pads = AtLeast(0, call.Ints("pads").value_or(Shape(2 * rank())), 2 * rank());
  if (auto_pad != "NOTSET") {
    Require((auto_pad == "VALID" || pads_to_same()) && pads == Shape(2 * rank()));
  }
  before.assign(pads.begin(), pads.begin() + rank());
  after.assign(pads.begin() + rank(), pads.end());
}

void Window::SetPadding(size_t axis, int64_t total) {
  total = std::max<int64_t>(total, 0);
  before[axis] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
  after[axis] = total - before[axis];
}

void Window::SlideOver(Sizes sizes, bool ceil_mode) {
  image = AtLeast(1, Joined(sizes, {}), rank());
  stops.resize(rank());
  for (size_t axis = 0; axis < rank(); ++axis) {
    const int64_t stride = strides[axis];
    if (pads_to_same()) {
      const int64_t total =
          (CeilDivide(image[axis], stride) - 1) * stride + reach(axis) - image[axis];
      if (total < -1) DeclineDisputed("automatic padding that comes out negative");
      SetPadding(axis, total);
    }
    const int64_t room = before[axis] + image[axis] + after[axis] - reach(axis);
    Require(room >= 0);
    stops[axis] = room / stride + 1;
    // Rounding up adds a stop, unless that would start past the image.
    if (ceil_mode && room % stride != 0 && Coordinate(axis, stops[axis], 0) < image[axis]) {
      if (auto_pad != "NOTSET") DeclineDisputed("rounding up with automatic padding");
      ++stops[axis];
    }
  }
}

std::vector<Tap> Taps(const Window& window, const Odometer& stop) {
  std::vector<Tap> taps = {{0, 0}};
  std::vector<Tap> longer;
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    longer.clear();
    for (const Tap tap : taps) {
      for (int64_t element = 0; element < window.kernel[axis]; ++element) {
        const int64_t at = window.Coordinate(axis, stop[axis], element);
        if (at < 0 || at >= window.image[axis]) continue;
        longer.push_back(
            {tap.element * window.kernel[axis] + element, tap.pixel * window.image[axis] + at});
      }
    }
    taps.swap(longer);
  }
  return taps;
}

}  // namespace tenon::onnx::kernels
