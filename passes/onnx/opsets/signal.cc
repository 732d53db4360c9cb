// Fourier transforms, and the windows and filters that go with them.

#include <numbers>

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

constexpr double kFullTurn = 2 * std::numbers::pi;

// ONNX Runtime has Sin for float64, and not Cos.
Expr Cosine(const Expr& angle) {
  return angle.Is(kFloat64) ? (angle + kFullTurn / 4).Op(kSin) : angle.Op(kCos);
}

Exprs WindowParts(Change& c) {
  const Expr size = c[0].Scalar().Cast(kInt64);
  const Expr period = (c.Flag("periodic", true) ? size : size - 1).Cast(kFloat64);
  const Expr angle = size.Iota().Cast(kFloat64) * kFullTurn / period;
  const double mean = c.Is(kHannWindow) ? 0.5 : c.Is(kHammingWindow) ? 25.0 / 46 : 0.42;
  const Expr window = c.Is(kBlackmanWindow) ? mean - Cosine(angle) * 0.5 + Cosine(angle * 2) * 0.08
                                            : mean - Cosine(angle) * (1 - mean);
  return {window.Cast(c.TypeOr("output_datatype", kFloat32))};
}

// ONNX Runtime takes a matrix for real signals that lack their last axis.
void DisputeMatrix(Change& c) {
  if (c[0].has_rank() && c[0].rank() == 2) c.Disputed("the transform of a matrix");
}

// In opset 20 the axis became an operand, with another default.
Exprs DftAxis(Change& c) {
  const Expr x = c[0];
  if (c.is_up()) return c.Rebuild({x, c[1], c.Int(c.IntOr("axis", 1))}, {{"axis", {}}});
  if (const std::optional<Shape> known = c[2] ? c[2].ints() : Shape{-2}) {
    if (known->empty()) Refuse("its axis is empty");
    const int64_t axis = known->front();
    return c.Rebuild({x, c[1]}, {{"axis", x.has_rank() ? x.Axis(axis) : axis}});
  }
  DisputeMatrix(c);
  const Expr axis = c[2].View({1}) % x.Rank();
  const Expr sizes = x.Sizes();
  const Expr outer = sizes.Slice(0, c.Ints({0}), axis);
  const Expr inner = sizes.Slice(0, axis + 1, c.Ints({-1}));
  const Expr lanes =
      x.Reshape({outer.Product(), sizes.Gather(0, axis), inner.Product(), x.Size(-1)});
  const Expr y = c.Rebuild({lanes, c[1]}, {{"axis", 1}})[0];
  return {y.Reshape({outer, y.Size(1), inner, y.Size(3)})};
}

// Two products with the matrices of cosines and sines.
Exprs DftParts(Change& c) {
  c.Slow("it multiplies by a matrix, whose size is the square of the signal's length");
  DisputeMatrix(c);
  const Expr given = c[0].Is(kFloat64) ? c[0] : c[0].Cast(kFloat32);
  if (!given.dim(-1).is_number()) Refuse("whether its signal is complex is unknown");
  const int64_t axis = given.Axis(c.IntOr("axis", 1));
  const bool is_inverse = c.Flag("inverse");
  const bool from_half = is_inverse && c.Flag("onesided");
  const bool to_half = !is_inverse && c.Flag("onesided");
  const Expr size = given.Size(axis);
  const Expr length = c[1] ? c[1].View({1}).Cast(kInt64) : from_half ? (size - 1) * 2 : size;
  const Expr half = length / 2 + 1;
  const Expr used = c[1] ? Min(size, from_half ? half : length) : size;

  const Expr x = c[1] ? given.Slice(axis, c.Ints({0}), used) : given;
  const Expr count = to_half ? half : length;
  // The matrices multiply from the right on the last axis, and from the left on any other.
  const bool is_last = axis == given.rank() - 2;
  const Expr terms = used.Iota().Trailing(is_last ? 1 : 0);
  const Expr turns =
      (terms * count.Iota().Trailing(is_last ? 0 : 1) % length).CastLike(x) / length.CastLike(x);
  Expr cos = Cosine(turns * kFullTurn);
  Expr sin = (turns * (is_inverse ? kFullTurn : -kFullTurn)).Op(kSin);
  if (is_inverse) {
    Expr share = length.CastLike(x).Op(kReciprocal);
    // The other half of the spectrum mirrors all terms but these.
    if (from_half) share = Where(Equal(terms, 0) | Equal(terms * 2, length), share, share * 2);
    cos = cos * share;
    sin = sin * share;
  }
  const auto transformed = [&](int64_t part, const Expr& matrix) {
    const Expr lanes = x.Gather(-1, c.Int(part));
    if (is_last) return lanes.Op(kMatMul, {matrix});
    const Expr outer = lanes.Sizes(0, axis);
    const Expr inner = lanes.Sizes(axis + 1);
    return matrix.Op(kMatMul, {lanes.Reshape({outer, used, inner.Product()})})
        .Reshape({outer, count, inner});
  };
  Expr real = transformed(0, cos);
  Expr imaginary = transformed(0, sin);
  if (given.dim(-1) == 2) {
    real = real - transformed(1, sin);
    imaginary = imaginary + transformed(1, cos);
  }
  Exprs parts = {real.Trailing(1)};
  if (!from_half) parts.push_back(imaginary.Trailing(1));
  return {Concat(parts, -1).CastLike(c[0])};
}

Exprs StftParts(Change& c) {
  const Expr signal = c[0].rank() == 2 ? c[0].Trailing(1) : c[0];
  const Expr step = c[1].Scalar().Cast(kInt64);
  const Expr length =
      c[3] ? c[3].Scalar().Cast(kInt64) : (c[2] ? c[2].Size(0) : signal.Size(1)).Scalar();
  const Expr starts = ((signal.Size(1) - length) / step + 1).Iota() * step;
  Expr frames = signal.Gather(1, starts.Unsqueeze({1}) + length.Iota());
  if (c[2]) frames = frames * c[2].WithRank(1).Unsqueeze({1});
  return {frames.Op(kDFT, {}, {{"axis", 2}, {"onesided", c.IntOr("onesided", 1)}})};
}

// One triangle for each bin, over whole frequencies that are evenly spaced in mels.
Exprs MelMatrixParts(Change& c) {
  const auto real = [&](size_t index) { return c[index].Scalar().Cast(kFloat64); };
  const auto mels = [](const Expr& hertz) { return (hertz / 700 + 1).Op(kLog); };
  const Expr points = (c[0].Scalar().Cast(kInt64) + 2).Iota().Cast(kFloat64);
  const Expr spaced = mels(real(3)) + (mels(real(4)) - mels(real(3))) / (real(0) + 2) * points;
  const Expr corners = ((spaced.Op(kExp) - 1) * 700 * (real(1) + 1) / real(2)).Op(kFloor);
  const Expr low = corners.Slice(0, 0, -2);
  const Expr peak = corners.Slice(0, 1, -1);
  const Expr high = corners.Slice(0, 2, kLastIndex);
  const Expr at = (c[1].Scalar().Cast(kInt64) / 2 + 1).Iota().Cast(kFloat64).Unsqueeze({1});
  const Expr falling = Where(at > peak, (high - at) / Max(high - peak, 1), at.Like(1));
  const Expr weights = Where(at < peak, (at - low) / Max(peak - low, 1), falling).Op(kRelu);
  return {weights.Cast(c.TypeOr("output_datatype", kFloat32))};
}

}  // namespace

void AddSignalRules(RuleSet& rules) {
  AddRule(rules, "window-parts", WindowParts);
  AddRule(rules, "dft-axis", DftAxis);
  AddRule(rules, "dft-parts", DftParts);
  AddRule(rules, "stft-parts", StftParts);
  AddRule(rules, "mel-matrix-parts", MelMatrixParts);
}

}  // namespace tenon::onnx::opsets
