#include "passes/torch/lowering/fourier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// Past these lengths a DFT is about as fast, and the matrices take many megabytes.
constexpr int64_t kMaxFourierProduct = 1024;
constexpr int64_t kMaxFourierProductOfPowerOfTwo = 512;
// Before ONNX had a DFT.
constexpr int64_t kMaxFourierProductOfOldOpset = 2048;

bool IsPowerOfTwoLength(const Expr& length) {
  return std::has_single_bit(static_cast<uint64_t>(length.integer().value_or(0)));
}

// cos and sin of that share of a turn. Their zeros are exact, which decides the sign of a phase.
std::pair<double, double> RootOfUnity(int64_t step, int64_t count) {
  const double angle =
      2 * std::numbers::pi * static_cast<double>(step) / static_cast<double>(count);
  const bool is_real = 2 * step % count == 0;
  const bool is_imaginary = !is_real && 4 * step % count == 0;
  return {is_imaginary ? 0 : std::cos(angle), is_real ? 0 : std::sin(angle)};
}

Complex TransformByProduct(const Complex& z, int64_t axis, const Complex& matrix) {
  const int64_t last = z.re.rank() - 1;
  const bool from_left = axis == last - 1;
  const auto moved = [&](const Expr& x) { return from_left ? x : x.SwapAxes(axis, last); };
  const Complex x = z.Map(moved);
  const Complex m =
      matrix.Map([&](const Expr& part) { return part.SwapAxes(0, from_left ? 1 : 0); });
  const auto times = [&](const Expr& part, const Expr& factor) {
    return from_left ? factor.Op(kMatMul, {part}) : part.Op(kMatMul, {factor});
  };
  Complex y{times(x.re, m.re), times(x.re, m.im)};
  if (x.im) y = {y.re - times(x.im, m.im), y.im + times(x.im, m.re)};
  return y.Map(moved);
}

// Which of `count` bins are their own mirror images, in a shape that broadcasts against `like`.
Expr IsOwnMirror(const FourierTransform& transform, const Expr& count, const Expr& like) {
  const Expr bins = count.Iota();
  return (IsZero(bins) | Equal(bins * 2, transform.length))
      .Trailing(like.rank() - 1 - transform.axis);
}

// Only the forward DFT is used: ONNX Runtime scales the inverse in float32, whatever its type.
Complex TransformByOperator(const FourierTransform& transform, const Complex& z, bool one_sided) {
  const ElementType type = z.re.element();
  const bool swaps = transform.is_inverse && z.im;
  const Expr pairs = z.im ? Interleaved(swaps ? Complex{z.im, z.re} : z) : z.re.Trailing(1);
  // The first axis is the batch.
  const Shape added(transform.axis == 0 ? 1 : 0, 0);
  const int64_t axis = std::max<int64_t>(transform.axis, 1);
  const Expr signal =
      pairs.Cast(IsPowerOfTwoLength(transform.length) ? type : kFloat64).Unsqueeze(added);
  const int onesided = one_sided ? 1 : 0;
  const Expr spectrum = signal.opset() >= 20
                            ? signal.Op(kDFT, {Expr(), signal.Constant(Tensor::Scalar(axis))},
                                        {{"onesided", onesided}})
                            : signal.Op(kDFT, {}, {{"axis", axis}, {"onesided", onesided}});
  Complex y = Deinterleaved(spectrum.Squeeze(added).Cast(type));
  if (transform.is_inverse) y = swaps ? Complex{y.im, y.re} : y.Conjugate();
  if (!z.im) {
    y.im = Where(IsOwnMirror(transform, y.im.Size(transform.axis), y.im), y.im.Like(0), y.im);
  }
  if (transform.scale == FourierScale::kNone) return y;
  const Expr length = transform.length.Scalar().Cast(type);
  const Expr divisor = transform.scale == FourierScale::kLength ? length : length.Op(kSqrt);
  return y.Map([&](const Expr& part) { return part / divisor; });
}

// What the operators of `torch.fft` and the internal ones have in common.
struct FourierCall {
  enum class Kind : uint8_t { kFull, kToHalf, kFromHalf };

  // The last of the axes is the one that may be halved.
  Expr Lower(Complex z) const {
    if (axes.empty()) {
      Require(kind == Kind::kFull, "it needs an axis");
      return FromParts(z);
    }
    Require(z.re.rank() > 0, "its operand has no axes");
    const size_t last = axes.size() - 1;
    if (kind != Kind::kFromHalf) {
      Require(kind == Kind::kFull || !z.im, "its operand must be real");
      z = Along(last, z.re).Of(z, kind == Kind::kToHalf);
    }
    for (size_t i = last; i-- > 0;) z = Along(i, z.re).Of(z, false);
    return kind == Kind::kFromHalf ? Along(last, z.re).OfHalf(z) : FromParts(z);
  }

  FourierTransform Along(size_t i, const Expr& x) const {
    const int64_t axis = x.Axis(axes[i]);
    const bool is_half = kind == Kind::kFromHalf && i + 1 == axes.size();
    Expr length = is_half ? (x.Size(axis) - 1) * 2 : x.Size(axis);
    // -1 asks for that default.
    if (const Expr given = i < lengths.size() ? lengths[i] : Expr();
        given && given.integer() != -1) {
      length = given.integer() || call.IsAtLeast(given, 0)
                   ? given.Single()
                   : Where(Equal(given, given.Like(-1)), length, given.Single());
    }
    Require(length.integer().value_or(1) > 0, "its length must be positive");
    return {axis, length, is_inverse, scale};
  }

  const Call& call;
  Kind kind = Kind::kFull;
  bool is_inverse = false;
  FourierScale scale = FourierScale::kNone;
  Shape axes = {};
  // Absent or missing ones are the operand's.
  Exprs lengths = {};
};

// fft_irfft2 and the like.
Expr PublicFourier(Call& c) {
  using enum FourierCall::Kind;
  const std::string_view name = c.name().substr(4, c.name().rfind("fft") - 4);
  FourierCall call{.call = c, .is_inverse = name.starts_with('i'), .axes = c.Ints("dim")};
  call.kind = name == "r" || name == "ih"   ? kToHalf
              : name == "ir" || name == "h" ? kFromHalf
                                            : kFull;
  const std::string_view norm = c.String("norm", "backward");
  Require(norm == "backward" || norm == "forward" || norm == "ortho", "its norm is unknown");
  if (norm == "ortho") {
    call.scale = FourierScale::kRootOfLength;
  } else if (call.is_inverse == (norm == "backward")) {
    call.scale = FourierScale::kLength;
  }
  if (c.Has("n|s")) call.lengths = c.IsList("n|s") ? c.Items("n|s") : Exprs{c["n|s"]};
  const Complex z = SignalOf(c, "self");
  if (!c.Has("dim")) {
    const int64_t count = c.Has("n|s") ? std::ssize(call.lengths) : z.re.rank();
    call.axes = Sequential(count, -count);
  }
  Require(!c.Has("n|s") || call.lengths.size() == call.axes.size(),
          "it needs a length for each axis");
  return call.Lower(z);
}

Expr InternalFourier(Call& c) {
  const int64_t scale = c.Int("normalization");
  Require(scale >= 0 && scale <= 2, "its normalization is unknown");
  FourierCall call{.call = c, .scale = static_cast<FourierScale>(scale), .axes = c.Ints("dim")};
  call.is_inverse = !c.Bool("forward", c.name() == "_fft_r2c");
  if (c.Bool("onesided")) call.kind = FourierCall::Kind::kToHalf;
  if (c.Has("last_dim_size") && !call.axes.empty()) {
    call.kind = FourierCall::Kind::kFromHalf;
    call.lengths.resize(call.axes.size());
    call.lengths.back() = c["last_dim_size"];
  }
  return call.Lower(SignalOf(c, "self"));
}

}  // namespace

bool FourierTransform::is_product() const {
  const int64_t most = length.opset() < 17          ? kMaxFourierProductOfOldOpset
                       : IsPowerOfTwoLength(length) ? kMaxFourierProductOfPowerOfTwo
                                                    : kMaxFourierProduct;
  return length.integer().value_or(kToTheEnd) <= most;
}

Complex FourierTransform::Matrix(ElementType type, bool from_half, bool to_half) const {
  const int64_t count = length.integer().value();
  const Shape shape = {from_half ? count / 2 + 1 : count, to_half ? count / 2 + 1 : count};
  const double share = std::pow(static_cast<double>(count), -0.5 * static_cast<double>(scale));
  std::vector<std::pair<double, double>> roots(count);
  for (int64_t i = 0; i < count; ++i) roots[i] = RootOfUnity(is_inverse ? i : -i, count);
  std::vector<double> re;
  std::vector<double> im;
  for (int64_t term = 0; term < shape[0]; ++term) {
    const double weight = from_half && 2 * term % count != 0 ? 2 * share : share;
    for (int64_t bin = 0; bin < shape[1]; ++bin) {
      const auto& [cos, sin] = roots[term * bin % count];
      re.push_back(cos * weight);
      im.push_back(sin * weight);
    }
  }
  return {length.Constant(Tensor::FromDoubles(type, shape, re)),
          length.Constant(Tensor::FromDoubles(type, shape, im))};
}

Complex FourierTransform::Of(const Complex& z, bool one_sided) const {
  const Complex fitted = z.Map([&](const Expr& part) { return WithLength(part, axis, length); });
  if (!is_product()) return TransformByOperator(*this, fitted, one_sided);
  return TransformByProduct(fitted, axis, Matrix(z.re.element(), false, one_sided));
}

// A term and its mirror image add up to twice its real part.
Expr FourierTransform::OfHalf(const Complex& half) const {
  const Expr count = length / 2 + 1;
  const Complex fitted = half.Map([&](const Expr& part) { return WithLength(part, axis, count); });
  if (is_product())
    return TransformByProduct(fitted, axis, Matrix(half.re.element(), true, false)).re;
  const Expr weights = 2 - IsOwnMirror(*this, count, half.re).Cast(half.re.element());
  return Of(fitted * Complex{weights, {}}, false).re;
}

Expr WithLength(const Expr& x, int64_t axis, const Expr& length) {
  const Node* gather = length.value()->ProducedBy(kGather);
  const Node* shape = gather != nullptr ? gather->input(0).ProducedBy(kShape) : nullptr;
  const bool is_own = shape != nullptr && shape->attributes().empty() &&
                      SameShape(shape->input().type(), x.type()) &&
                      Expr(x.builder(), gather->input(1)).integer() == axis;
  const std::optional<int64_t> known = length.integer();
  if (is_own || (known && x.dim(axis) == *known)) return x;
  const bool may_shrink = !known || !ProvablyLessEqual(x.dim(axis), *known);
  Expr y = may_shrink ? x.Slice(axis, x.Ints({0}), length) : x;
  if (!known || !ProvablyLessEqual(*known, x.dim(axis))) {
    Exprs pads(2 * x.rank(), x.Ints({0}));
    pads[x.rank() + axis] = length - y.Size(axis);
    y = y.Op(kPad, {Concat(pads)});
  }
  std::vector<Dim> dims(x.type().dims().begin(), x.type().dims().end());
  dims[axis] = known ? Dim(*known) : Dim();
  return y.Known(x.type().WithDims(dims));
}

Complex SignalOf(const Call& c, Arg arg) {
  const Complex z = PartsOf(c, arg);
  Require(!IsHalf(z.re.element()), "a Fourier transform needs float32 or float64");
  return z.Cast(c.Floating(z.re.element()));
}

void AddFourier(Lowerings& table) {
  table.Add(
      "fft_fft fft_fft2 fft_fftn fft_ifft fft_ifft2 fft_ifftn fft_rfft fft_rfft2 fft_rfftn "
      "fft_irfft fft_irfft2 fft_irfftn fft_hfft fft_hfft2 fft_hfftn fft_ihfft fft_ihfft2 "
      "fft_ihfftn",
      PublicFourier);
  table.Add("_fft_c2c _fft_c2r _fft_r2c", InternalFourier);
}

}  // namespace tenon::torch
