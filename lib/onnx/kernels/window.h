#pragma once

#include <string_view>
#include <vector>

#include "lib/onnx/kernels/indexing.h"

namespace tenon::onnx::kernels {

// A kernel that slides over an image of any rank. Each list has an entry for each spatial axis.
struct Window {
  // Reads `strides`, `dilations`, `pads` and `auto_pad`, and leaves `image` and `stops` empty.
  Window(const Call& call, Sizes kernel_shape);
  // Sets `image`, the `stops` on it, and the pads that `auto_pad` asks for.
  void SlideOver(Sizes sizes, bool ceil_mode = false);

  size_t rank() const { return kernel.size(); }
  // From the kernel's first element to its last, with the gaps.
  int64_t reach(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  bool pads_to_same() const { return auto_pad == "SAME_UPPER" || auto_pad == "SAME_LOWER"; }
  // Splits `total` between the two ends of an axis as `auto_pad` says.
  void SetPadding(size_t axis, int64_t total);
  // Where an element of the kernel is at one stop, counted from the image's start.
  int64_t Coordinate(size_t axis, int64_t stop, int64_t element) const {
    return stop * strides[axis] - before[axis] + element * dilations[axis];
  }

  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape before;
  Shape after;
  std::string_view auto_pad;
  Shape image;
  // How many positions the kernel takes.
  Shape stops;
};

// An element of the kernel that lies on the image, and the pixel under it. Both are row-major.
struct Tap {
  int64_t element;
  int64_t pixel;
};

// The taps at one of `window.stops`.
std::vector<Tap> Taps(const Window& window, const Odometer& stop);

}  // namespace tenon::onnx::kernels
