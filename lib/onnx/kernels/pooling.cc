// Pooling of any rank, and its inverse.

#include <algorithm>

#include "lib/onnx/kernels/cells.h"
#include "lib/onnx/kernels/numbers.h"
#include "lib/onnx/kernels/window.h"

namespace tenon::onnx::kernels {
namespace {

enum class Pooling { kAverage, kLp, kMax };

// How many of the kernel's elements lie on the image or its padding.
int64_t CountWithPadding(const Window& window, const Odometer& stop) {
  int64_t count = 1;
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t room =
        window.image[axis] + window.after[axis] - window.Coordinate(axis, stop[axis], 0);
    count *= std::min(window.kernel[axis], CeilDivide(room, window.dilations[axis]));
  }
  return count;
}

int64_t ToColumnMajor(int64_t pixel, const Shape& image) {
  int64_t result = 0;
  for (size_t axis = image.size(); axis-- > 0; pixel /= image[axis]) {
    result = result * image[axis] + pixel % image[axis];
  }
  return result;
}

void Pool(Call& call, Pooling pooling, bool is_global) {
  const Tensor& input = call.input();
  if (pooling != Pooling::kMax || BitWidth(input.element_type()) != 8) RequireFloat(input);
  Require(input.rank() >= 3);
  const Sizes image = From(input.shape(), 2);
  Window window(call, is_global ? Joined(image, {}) : call.Ints("kernel_shape").value_or(Shape()));
  if (window.pads_to_same() && window.dilations != Shape(window.rank(), 1)) {
    DeclineDisputed("automatic padding of a dilated pool");
  }
  window.SlideOver(image, call.Flag("ceil_mode"));
  const Shape shape = Joined(Before(input.shape(), 2), window.stops);
  Result<double> result(call, input.element_type(), shape, Product(window.kernel));
  std::optional<Result<int64_t>> indices;
  if (call.num_outputs() > 1) indices.emplace(call, ElementType::kInt64, shape);
  const bool column_major = call.Flag("storage_order");
  const bool counts_padding = call.Flag("count_include_pad");
  if (counts_padding && call.opset() >= 19 && window.rank() > 1 &&
      Joined(window.before, window.after) != Shape(2 * window.rank(), window.after[0])) {
    DeclineDisputed("how to count padding that differs between axes");
  }
  const auto p = static_cast<double>(call.Int("p", 2));
  Require(p > 0);

  const std::vector<double> x =
      IsFloat(input.element_type()) ? ReadFinite(input) : Read<double>(input);
  const int64_t stops = Product(window.stops);
  const int64_t pixels = Product(image);
  Odometer at(window.stops);
  for (int64_t stop = 0; stop < stops && result.size() > 0; ++stop, at.Next()) {
    const std::vector<Tap> taps = Taps(window, at);
    if (taps.empty()) DeclineDisputed("a window that holds only padding");
    const int64_t count = counts_padding ? CountWithPadding(window, at) : std::ssize(taps);
    if (counts_padding && count != Product(window.kernel) && call.opset() < 19) {
      DeclineDisputed("the size of a window that overhangs the padding");
    }
    for (int64_t plane = 0, to = stop; to < result.size(); ++plane, to += stops) {
      const double* values = &x[plane * pixels];
      if (pooling == Pooling::kMax) {
        const int64_t best =
            std::ranges::max(taps, {}, [=](Tap tap) { return values[tap.pixel]; }).pixel;
        result[to] = values[best];
        if (indices) {
          (*indices)[to] =
              plane * pixels + (column_major ? ToColumnMajor(best, window.image) : best);
        }
      } else {
        double sum = 0;
        for (const Tap tap : taps) {
          sum += pooling == Pooling::kLp ? std::pow(std::abs(values[tap.pixel]), p)
                                         : values[tap.pixel];
        }
        result[to] =
            pooling == Pooling::kLp ? std::pow(sum, 1 / p) : sum / static_cast<double>(count);
      }
    }
  }
  call.SetOutput(result.Finish());
  if (indices) call.SetOutput(1, indices->Finish());
}

void MaxUnpool(Call& call) {
  const Tensor& input = call.input();
  const Window window(call, call.Ints("kernel_shape").value_or(Shape()));
  Require(input.rank() == window.rank() + 2 && call.input(1).shape() == input.shape());
  Shape shape = input.shape();
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    shape[axis + 2] = (Modest(shape[axis + 2]) - 1) * window.strides[axis] + window.kernel[axis] -
                      window.before[axis] - window.after[axis];
  }
  if (call.Ints("output_shape", 2).value_or(shape) != shape) {
    DeclineDisputed("what indices mean under another output shape");
  }
  Sink sink(call, input.element_type(), shape);
  call.SpendWork(input.size());
  sink.Clear();
  const Source source(input);
  const Shape positions = Read<int64_t>(call.input(1));
  for (int64_t i = 0; i < input.size(); ++i) {
    if (positions[i] < 0) Undefined("an index is out of range");
    sink.Copy(Position(positions[i], sink.size()), source, i);
  }
  call.SetOutput(sink.Finish());
}

template <Pooling kPooling>
void Local(Call& call) {
  Pool(call, kPooling, /*is_global=*/false);
}
template <Pooling kPooling>
void Global(Call& call) {
  Pool(call, kPooling, /*is_global=*/true);
}

constexpr Kernel kPoolingKernels[] = {
    {"AveragePool", Local<Pooling::kAverage>},
    {"GlobalAveragePool", Global<Pooling::kAverage>},
    {"GlobalLpPool", Global<Pooling::kLp>},
    {"GlobalMaxPool", Global<Pooling::kMax>},
    {"LpPool", Local<Pooling::kLp>},
    {"MaxPool", Local<Pooling::kMax>},
    {"MaxUnpool", MaxUnpool},
};

}  // namespace

Kernels PoolingKernels() { return kPoolingKernels; }

}  // namespace tenon::onnx::kernels
