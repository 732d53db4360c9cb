// Forward Fourier transforms, by their definition: the work budget keeps long signals out.

#include <algorithm>
#include <complex>
#include <numbers>

#include "lib/onnx/kernels/numbers.h"

namespace tenon::onnx::kernels {
namespace {

using Complex = std::complex<double>;

// A signal's last axis holds a real part, and may hold an imaginary one.
std::vector<Complex> ReadSignal(const Tensor& signal) {
  Require(signal.rank() >= 2 && (signal.shape().back() == 1 || signal.shape().back() == 2));
  const int64_t parts = signal.shape().back();
  const std::vector<double> numbers = ReadFinite(signal);
  std::vector<Complex> values(signal.size() / parts);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = {numbers[i * parts], parts == 2 ? numbers[i * 2 + 1] : 0};
  }
  return values;
}

class Transform {
 public:
  static constexpr int64_t kWorkPerTerm = 4;

  Transform(Call& call, int64_t length) {
    call.RequireScratch(Times(length, 2 * sizeof(Complex)));
    const auto n = static_cast<double>(length);
    for (int64_t i = 0; i < length; ++i) {
      const double angle = 2 * std::numbers::pi * static_cast<double>(i) / n;
      roots_.push_back(std::polar(1.0, -angle));
    }
  }

  Complex Bin(const std::vector<Complex>& frame, size_t bin) const {
    Complex sum = 0;
    for (size_t i = 0; i < frame.size(); ++i) sum += frame[i] * roots_[i * bin % roots_.size()];
    return sum;
  }

 private:
  std::vector<Complex> roots_;
};

void Dft(Call& call) {
  const Tensor& input = call.input();
  const std::vector<Complex> values = ReadSignal(input);
  const int64_t default_axis = call.opset() >= 20 ? -2 : 1;
  const size_t axis =
      Axis(call.optional_input(2) != nullptr ? call.IntInput(2) : call.Int("axis", default_axis),
           input.rank());
  Require(axis + 1 < input.rank() && input.size() > 0);
  if (call.Flag("inverse")) Decline("no kernel for these attributes");
  const bool onesided = call.Flag("onesided");
  Require(!onesided || input.shape().back() == 1);
  Shape shape = Joined(Before(input.shape(), input.rank() - 1), {});
  const Lanes from(shape, axis);
  const int64_t length = Modest(call.optional_input(1) != nullptr ? call.IntInput(1) : from.size);
  Require(length > 0);
  shape[axis] = onesided ? length / 2 + 1 : length;
  const Lanes to(shape, axis);
  shape.push_back(2);
  Result<double> result(call, input.element_type(), shape, length * Transform::kWorkPerTerm);
  const Transform transform(call, length);
  std::vector<Complex> frame(std::min(length, from.size));
  for (int64_t lane = 0; lane < from.count(); ++lane) {
    for (int64_t i = 0; i < std::ssize(frame); ++i) {
      frame[i] = values[from.start(lane) + i * from.inner];
    }
    for (int64_t bin = 0; bin < to.size; ++bin) {
      const Complex value = transform.Bin(frame, bin);
      const int64_t at = 2 * (to.start(lane) + bin * to.inner);
      result[at] = value.real();
      result[at + 1] = value.imag();
    }
  }
  call.SetOutput(result.Finish());
}

void Stft(Call& call) {
  const Tensor& signal = call.input();
  const std::vector<Complex> values = ReadSignal(signal);
  Require(signal.rank() == 3);
  if (signal.shape().back() == 2) DeclineDisputed("frames of a complex signal");
  const int64_t samples = signal.shape()[1];
  const int64_t step = call.IntInput(1);
  const int64_t length =
      call.optional_input(3) != nullptr ? call.IntInput(3) : call.input(2).size();
  Require(step > 0 && length > 0 && length <= samples);
  const std::vector<double> window = call.optional_input(2) != nullptr
                                         ? ReadFinite(call.input(2))
                                         : std::vector<double>(length, 1);
  Require(std::ssize(window) == length);
  const int64_t frames = (samples - length) / step + 1;
  const int64_t bins = call.Flag("onesided", true) ? length / 2 + 1 : length;
  Result<double> result(call, signal.element_type(), {signal.shape()[0], frames, bins, 2},
                        length * Transform::kWorkPerTerm);
  const Transform transform(call, length);
  std::vector<Complex> frame(length);
  for (int64_t f = 0, to = 0; to < result.size(); ++f) {
    for (int64_t i = 0; i < length; ++i) {
      frame[i] = values[f / frames * samples + f % frames * step + i] * window[i];
    }
    for (int64_t bin = 0; bin < bins; ++bin) {
      const Complex value = transform.Bin(frame, bin);
      result[to++] = value.real();
      result[to++] = value.imag();
    }
  }
  call.SetOutput(result.Finish());
}

constexpr Kernel kSignalKernels[] = {{"DFT", Dft}, {"STFT", Stft}};

}  // namespace

Kernels SignalKernels() { return kSignalKernels; }

}  // namespace tenon::onnx::kernels
