// The windows of a Fourier transform, its frequencies, and their order.

#include <cmath>
#include <numbers>

#include "passes/torch/lowering/complex.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// PyTorch's own Kaiser window overflows float32 soon after.
constexpr double kMaxKaiserBeta = 80;

// Bessel's I0(2 * sqrt(q)) is the sum of q^k / k!^2. For q up to `most`, later terms do not count.
Expr BesselSeries(const Expr& q, double most) {
  int terms = 1;
  for (double term = 1, sum = 1; term > sum * std::numeric_limits<double>::epsilon(); ++terms) {
    term *= most / (terms * terms);
    sum += term;
  }
  Expr sum = q.Like(1);
  for (int k = terms; k > 0; --k) sum = q * sum / (k * k) + 1;
  return sum;
}

// `place` runs from 0 to 1.
Expr WindowShape(const Call& c, const Expr& place) {
  const auto wave = [&](double turns) { return CosineOf(place * (2 * std::numbers::pi * turns)); };
  if (c.name() == "bartlett_window") return 1 - Abs(place * 2 - 1);
  if (c.name() == "blackman_window") return 0.42 - wave(1) * 0.5 + wave(2) * 0.08;
  if (c.name() == "hann_window") return 0.5 - wave(1) * 0.5;
  if (c.name() == "hamming_window") return c.Float("alpha", 0.54) - wave(1) * c.Float("beta", 0.46);
  const double beta = c.Float("beta", 12);
  Require(std::abs(beta) <= kMaxKaiserBeta, "its beta is past the limit of 80");
  const double peak = beta * beta / 4;
  return BesselSeries(place * (1 - place) * (4 * peak), peak) /
         BesselSeries(place.Like(peak), peak);
}

Expr SignalWindow(Call& c) {
  const Expr length = c.As("window_length", kInt64);
  const Expr period = Maximum(c.Bool("periodic", true) ? length : length - 1, length.Like(1));
  const Expr window = WindowShape(c, length.Iota().Cast(kFloat64) / period.Cast(kFloat64));
  const Expr is_single = Equal(length, length.Like(1));
  return (is_single.integer() == 0 ? window : Where(is_single, window.Like(1), window))
      .Cast(c.Dtype("dtype", kFloat32));
}

Expr SampleFrequencies(Call& c) {
  const Expr count = c.As("n", kInt64);
  const bool is_half = c.name() == "fft_rfftfreq";
  Expr bins = (is_half ? count / 2 + 1 : count).Iota();
  if (!is_half) bins = Where(Less(bins, (count + 1) / 2), bins, bins - count);
  const ElementType type = c.Dtype("dtype", kFloat32);
  const Expr step = 1 / (count.Cast(kFloat64) * c.As("d", kFloat64));
  return (bins.Cast(Opmath(type)) * step.Cast(Opmath(type))).Cast(type);
}

Expr ShiftedSpectrum(Call& c) {
  Expr x = c["self"];
  for (const int64_t axis : c.Has("dim") ? c.Ints("dim") : Sequential(x.rank())) {
    const Expr cut = (c.name() == "fft_fftshift" ? x.Size(axis) + 1 : x.Size(axis)) / 2;
    x = Concat({x.Slice(axis, cut, x.Ints({kToTheEnd})), x.Slice(axis, x.Ints({0}), cut)},
               x.AnyAxis(axis))
            .Known(x.type());
  }
  return x;
}

}  // namespace

void AddSignalWindows(Lowerings& table) {
  table.Add("bartlett_window blackman_window hamming_window hann_window kaiser_window",
            SignalWindow);
  table.Add("fft_fftfreq fft_rfftfreq", SampleFrequencies);
  table.Add("fft_fftshift fft_ifftshift", ShiftedSpectrum);
}

}  // namespace tenon::torch
