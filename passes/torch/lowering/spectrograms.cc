// The short-time Fourier transform and its inverse.

#include <numeric>
#include <utility>

#include "passes/torch/lowering/fourier.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

Expr PaddedAlong(const Expr& x, int64_t axis, int64_t before, int64_t after) {
  if (before == 0 && after == 0) return x;
  Shape pads(2 * x.rank(), 0);
  pads[axis] = before;
  pads[x.rank() + axis] = after;
  return x.Op(kPad, {x.Ints(pads)});
}

// How a signal of shape [batch, samples] is cut into frames.
struct Framing {
  explicit Framing(const Call& c)
      : size(c.Int("n_fft")), hop(c.Int("hop_length", size / 4)), width(c.Int("win_length", size)) {
    Require(width > 0 && width <= size && hop > 0 && std::in_range<int32_t>(size) &&
                std::in_range<int32_t>(hop),
            "its lengths are out of range");
  }

  // In the middle of a frame, in a type that `signal` promotes to.
  Complex WindowFor(const Call& c, const Expr& signal) const {
    const Complex given = c.Has("window") ? PartsOf(c, "window")
                                          : Complex{signal.Like(1).Fill(signal.Ints({width})), {}};
    const int64_t before = (size - width) / 2;
    return given.Cast(PromoteTypes(signal.element(), given.re.element()))
        .Map([&](const Expr& part) {
          Require(part.rank() == 1 && !ProvablyDifferent(part.dim(0), width),
                  "its window does not fit");
          return PaddedAlong(part, 0, before, size - width - before);
        });
  }

  // [batch, frames, size]. It copies whole blocks of samples, which is faster than single ones.
  Expr Cut(const Expr& x) const {
    const int64_t block = std::gcd(size, hop);
    const Expr spare = x.Size(1) - x.Ints({size});
    Require(spare.integer().value_or(0) >= 0, "its signal is shorter than a frame");
    const Expr count = spare / x.Ints({hop}) + 1;
    const Expr blocks = x.Size(1) / x.Ints({block});
    const Expr starts = count.Iota() * x.Ints({hop / block});
    return x.Slice(1, x.Ints({0}), blocks * x.Ints({block}))
        .Reshape({x.Size(0), blocks, x.Ints({block})})
        .Gather(1, starts.Unsqueeze({1}) + x.Ints({size / block}).Iota())
        .Reshape({x.Size(0), count, x.Ints({size})});
  }

  // The reverse, with sums where frames overlap. Row k holds the k-th hop of each frame. Read with
  // rows that are one shorter, it moves k hops to the right, and so each column is one sum.
  Expr OverlapAndAdd(const Expr& frames) const {
    const int64_t hops = (size + hop - 1) / hop;
    const Expr batch = frames.Size(0);
    const Expr count = frames.Size(1);
    const Expr rows = frames.Ints({hops});
    const Expr step = frames.Ints({hop});
    const Expr split =
        PaddedAlong(frames, 2, 0, hops * hop - size).Reshape({batch, count, rows, step});
    const Expr columns = (count + rows - 1) * step;
    return PaddedAlong(split.SwapAxes(1, 2), 2, 0, hops)
        .Reshape({batch, rows * (columns + step)})
        .Slice(1, frames.Ints({0}), rows * columns)
        .Reshape({batch, rows, columns})
        .Reduce(kReduceSum, {1}, false);
  }

  int64_t size;
  int64_t hop;
  // Of the window.
  int64_t width;
};

Expr Centred(const Call& c, const Expr& x, int64_t margin) {
  Value* amount = &MakeConstant(c.builder(), margin);
  Value& amounts = MakeContainer(c.builder(), kListConstruct, {amount, amount}, {});
  return LowerAs(c, "aten::pad", {x.value(), &amounts, &c.Raw("pad_mode")});
}

// One convolution cuts the frames, weights them and transforms them.
Complex SpectrogramByConvolution(const Expr& x, const Complex& kernels, int64_t hop) {
  const int64_t bins = kernels.re.static_size(1);
  const Expr weight = Concat({kernels.re, kernels.im}, 1).SwapAxes(0, 1).Unsqueeze({1});
  const Expr both = x.Unsqueeze({1}).Op(kConv, {weight}, {{"strides", Shape{hop}}});
  return {both.Slice(1, 0, bins), both.Slice(1, bins, 2 * bins)};
}

Expr ShortTimeFourier(Call& c) {
  const Framing framing(c);
  const Complex given = SignalOf(c, "self");
  Require(given.re.rank() == 1 || given.re.rank() == 2, "its signal must have one or two axes");
  Require(!c.Bool("align_to_window") || framing.width == framing.size,
          "align_to_window is not supported");
  const Shape batch(2 - given.re.rank(), 0);
  const Complex window = framing.WindowFor(c, given.re);
  const ElementType type = window.re.element();
  const Complex x = given.Cast(type).Map([&](const Expr& part) {
    const Expr batched = part.Unsqueeze(batch);
    return c.Bool("center") ? Centred(c, batched, framing.size / 2) : batched;
  });
  const bool is_complex = x.im || window.im;
  const bool one_sided = c.Bool("onesided", !is_complex);
  Require(!one_sided || !is_complex, "a complex signal has two sides");
  const FourierTransform transform{
      .axis = 2,
      .length = x.re.Ints({framing.size}),
      .scale = c.Bool("normalized") ? FourierScale::kRootOfLength : FourierScale::kNone};
  Complex y;
  // ONNX Runtime convolves no float64.
  if (transform.is_product() && !is_complex && type == kFloat32) {
    const Complex kernels =
        transform.Matrix(type, false, one_sided) * Complex{window.re.Trailing(1), {}};
    y = SpectrogramByConvolution(x.re, kernels, framing.hop);
  } else {
    const Complex frames = x.Map([&](const Expr& part) { return framing.Cut(part); });
    y = transform.Of(frames * window, one_sided).Map([](const Expr& part) {
      return part.SwapAxes(1, 2);
    });
  }
  y = y.Map([&](const Expr& part) { return part.Squeeze(batch); });
  return c.Bool("return_complex", is_complex) ? FromParts(y) : Interleaved(y);
}

Expr InverseShortTimeFourier(Call& c) {
  const Framing framing(c);
  const Complex given = SignalOf(c, "self");
  Require(given.im && (given.re.rank() == 2 || given.re.rank() == 3),
          "its spectrogram must be complex, with two or three axes");
  Require(framing.hop <= framing.width, "its lengths are out of range");
  const Shape batch(3 - given.re.rank(), 0);
  const Complex window = framing.WindowFor(c, given.re);
  Require(!window.im, "a complex window is not supported");
  const Complex spectra = given.Cast(window.re.element()).Map([&](const Expr& part) {
    return part.Unsqueeze(batch).SwapAxes(1, 2);
  });
  const Expr size = window.re.Ints({framing.size});
  const FourierTransform transform{
      .axis = 2,
      .length = size,
      .is_inverse = true,
      .scale = c.Bool("normalized") ? FourierScale::kRootOfLength : FourierScale::kLength};
  const Complex frames = c.Bool("return_complex") ? transform.Of(spectra, false)
                                                  : Complex{transform.OfHalf(spectra), {}};

  const Expr count = spectra.re.Size(1);
  const Expr whole = size + (count - 1) * size.Ints({framing.hop});
  const Expr start = size.Ints({c.Bool("center") ? framing.size / 2 : 0});
  const Expr length = c.Has("length") ? c["length"].Single() : Expr();
  const Expr end = length ? Minimum(start + length, whole) : whole - start;
  const auto signal = [&](const Expr& x) { return framing.OverlapAndAdd(x).Slice(1, start, end); };
  const Expr envelope =
      signal((window.re * window.re).Expand(Concat({size.Ints({1}), count, size})));
  const Complex y = (frames * window).Map([&](const Expr& part) {
    const Expr x = signal(part) / envelope;
    return (length ? WithLength(x, 1, length) : x).Squeeze(batch);
  });
  return y.im ? FromParts(y) : y.re;
}

}  // namespace

void AddSpectrograms(Lowerings& table) {
  table.Add("stft", ShortTimeFourier);
  table.Add("istft", InverseShortTimeFourier);
}

}  // namespace tenon::torch
