// F.interpolate. Resize serves where it is sure to give ATen's sizes and pixels. Elsewhere each
// axis is gathered by ATen's own arithmetic.

#include <algorithm>
#include <cmath>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// One axis of an upsampling. The sizes are scalars.
struct Stretch {
  // The distance in the input between two pixels of the output.
  Expr Step(ElementType type, bool aligns_corners = false) const {
    if (aligns_corners) {
      return Where(Less(out.Like(1), out), in - 1, in.Like(0)).Cast(type) /
             Maximum(out - 1, out.Like(1)).Cast(type);
    }
    return factor ? in.Cast(type).Like(1 / *factor) : in.Cast(type) / out.Cast(type);
  }
  // Output over input, if that is known and no size is rounded.
  std::optional<double> ExactRatio() const {
    if (in.number() > 0 && out.number()) {
      const double ratio = *out.number() / *in.number();
      return factor.value_or(ratio) == ratio ? std::optional(ratio) : std::nullopt;
    }
    return factor && *factor == std::floor(*factor) ? factor : std::nullopt;
  }
  // Whether the factor is 1/2, 1/4...
  bool Halves() const {
    int exponent = 0;
    return factor && *factor < 1 && std::frexp(*factor, &exponent) == 0.5;
  }
  // Resize multiplies in float32. And ATen copies an axis that keeps its size, whatever the factor.
  bool ResizeTakesFactor() const {
    if (!in.number() || !out.number()) {
      // Eighths multiply exactly. From 1.5 on, only a single pixel keeps its size.
      const bool is_eighths = *factor * 8 == std::floor(*factor * 8);
      return ExactRatio() || Halves() || (is_eighths && (*factor < 1 || *factor >= 1.5));
    }
    const float size = static_cast<float>(*in.number()) * static_cast<float>(*factor);
    return std::floor(size) == *out.number() && (in.number() != out.number() || *factor == 1);
  }

  int64_t axis;
  int64_t later_axes;
  Expr in;
  Expr out;
  // If it was given instead of a size.
  std::optional<double> factor;
};
using Stretches = std::vector<Stretch>;

Stretches ReadStretches(Call& c) {
  for (const Arg factor : {"scale_factors", "scales", "scales_d", "scales_h", "scales_w"}) {
    Require(!c.Has("output_size") || !c.Has(factor), "it takes sizes or factors, not both");
  }
  Stretches stretches;
  const Exprs items = c.Items(c.Has("output_size") ? "output_size" : "scale_factors");
  for (const Expr& given : items) {
    const int64_t axis = std::ssize(stretches) + 2;
    const int64_t later_axes = std::ssize(items) + 1 - axis;
    const Expr in = c["self"].Size(axis).Scalar();
    if (c.Has("output_size")) {
      stretches.push_back({axis, later_axes, in, given.Scalar(), std::nullopt});
      continue;
    }
    Require(given.number() > 0, "its factors must be known before run time");
    const double factor = *given.number();
    const Expr out = factor == std::floor(factor)
                         ? in * factor
                         : (in.Cast(kFloat64) * factor).Op(kFloor).Cast(kInt64);
    stretches.push_back({axis, later_axes, in, out, factor});
  }
  Require(!stretches.empty(), "it needs one size for each axis");
  return stretches;
}

Expr Resize(const Expr& x, const Stretches& stretches, bool by_factors, Attributes attributes) {
  const Expr nothing = x.opset() >= 13 ? Expr() : x.Constant(Tensor::Vector(std::vector<float>()));
  std::vector<float> scales = {1, 1};
  Exprs shape = {x.Size(0), x.Size(1)};
  for (const Stretch& each : stretches) {
    if (by_factors) scales.push_back(static_cast<float>(each.factor.value_or(1)));
    shape.push_back(each.out.Single());
  }
  const Exprs operands = by_factors ? Exprs{nothing, x.Constant(Tensor::Vector(scales))}
                                    : Exprs{nothing, nothing, Concat(shape)};
  return x.Op(kResize, operands, attributes).KnownRank(std::ssize(shape));
}

// scale * (i + 0.5) - 0.5 for each pixel i, rounded once as by ATen's fused multiply-add.
Expr PixelCentres(const Stretch& stretch, ElementType type) {
  const Expr places = stretch.out.Iota().Cast(kFloat64) + 0.5;
  return (places * stretch.Step(type).Cast(kFloat64) - 0.5).Cast(type);
}

// ATen multiplies by the rounded reciprocal, which for a factor such as 41 falls short of a pixel.
bool RepeatsEachPixel(const Stretch& stretch) {
  const double ratio = stretch.ExactRatio().value_or(0);
  return ratio >= 1 && ratio == std::floor(ratio) &&
         static_cast<float>(1 / ratio) * ratio >= 1 - 0x1p-25;
}

// ATen has a general kernel, and one for images whose height and width sum to at most 128. They
// round differently, and the second ignores the factor where the size stays or doubles.
Expr NearestPlaces(const Stretch& stretch, ElementType type, bool is_exact, const Expr& is_small) {
  const Expr places = stretch.out.Iota();
  const auto whole = [](const Expr& x) { return x.Cast(kFloat32).Cast(kInt64); };
  const auto general = [&] {
    return whole(is_exact ? PixelCentres(stretch, type) + 0.5
                          : places.Cast(type) * stretch.Step(type));
  };
  const auto small = [&] {
    const Expr real = places.Cast(kFloat32);
    const Expr scaled = whole((is_exact ? real + 0.5 : real) * stretch.Step(kFloat32));
    if (is_exact || !stretch.factor) return scaled;
    return Where(Equal(stretch.out, stretch.in), places,
                 Where(Equal(stretch.out, stretch.in * 2), places / 2, scaled));
  };
  const bool is_same = !is_exact && !stretch.factor && type == kFloat32;
  const Expr chosen = is_same || is_small.integer() == 0 ? general()
                      : is_small.integer() == 1          ? small()
                                                         : Where(is_small, small(), general());
  return Minimum(chosen, stretch.in - 1);
}

Expr Nearest(Call& c) {
  const Stretches stretches = ReadStretches(c);
  Expr x = c["self"];
  const bool is_exact = c.name().find("exact") != std::string_view::npos;
  const auto is_regular = [&](const Stretch& each) {
    return RepeatsEachPixel(each) || (each.Halves() && !is_exact);
  };
  if (x.element() != kFloat64 && std::ranges::all_of(stretches, is_regular)) {
    Stretches by_ratio = stretches;
    for (Stretch& each : by_ratio) {
      if (!each.factor) each.factor = each.ExactRatio();
    }
    return Resize(x, by_ratio, /*by_factors=*/true,
                  {{"coordinate_transformation_mode", "asymmetric"},
                   {"mode", "nearest"},
                   {"nearest_mode", "floor"}});
  }
  const Expr is_small = stretches.size() == 2
                            ? Less(stretches[0].out + stretches[1].out, x.Ints({129}).Scalar())
                            : x.Constant(Tensor::Scalar(false));
  const ElementType type = x.element() == kFloat64 ? kFloat64 : kFloat32;
  for (const Stretch& each : stretches) {
    x = x.Gather(each.axis, NearestPlaces(each, type, is_exact, is_small));
  }
  return x;
}

// The weight of a pixel at a distance. Cubic filters have a parameter.
Expr FilterWeight(const Expr& offset, std::optional<double> cubic) {
  const Expr d = Abs(offset);
  if (!cubic) return Maximum(1 - d, d.Like(0));
  const Expr inner = (d * (*cubic + 2) - (*cubic + 3)) * d * d + 1;
  const Expr outer = (((d - 5) * d + 8) * d - 4) * *cubic;
  return Where(Less(d, d.Like(1)), inner, Where(Less(d, d.Like(2)), outer, d.Like(0)));
}

// The terms of each pixel of the output, along a new axis. Both matrices have a row for each pixel.
Expr WeightedPixels(const Expr& x, const Stretch& stretch, const Expr& places,
                    const Expr& weights) {
  const Expr inside = Minimum(Maximum(places, places.Like(0)), stretch.in - 1);
  return x.Gather(stretch.axis, inside) * weights.Trailing(stretch.later_axes);
}

Expr BlendNeighbours(const Expr& x, const Stretch& stretch, bool aligns_corners, bool is_cubic) {
  const ElementType type = x.element();
  const Expr own = stretch.out.Iota().Cast(type);
  Expr source = aligns_corners ? own * stretch.Step(type, true) : PixelCentres(stretch, type);
  if (!is_cubic) source = Where(Equal(stretch.in, stretch.out), own, Maximum(source, own.Like(0)));
  source = source.Unsqueeze({1});
  const Expr taps = x.Ints(is_cubic ? Shape{-1, 0, 1, 2} : Shape{0, 1});
  const Expr floor = source.Op(kFloor);
  const Expr weights = FilterWeight(source - floor - taps.Cast(type),
                                    is_cubic ? std::optional(-0.75) : std::nullopt);
  return WeightedPixels(x, stretch, floor.Cast(kInt64) + taps, weights)
      .Reduce(kReduceSum, {stretch.axis + 1}, false);
}

// PIL's way: when shrinking, the filter widens. It ends at the border, and its weights sum to 1.
Expr BlendWindows(const Expr& x, const Stretch& stretch, bool aligns_corners, bool is_cubic) {
  const ElementType type = x.element();
  const Expr is_copied = Equal(stretch.in, stretch.out);
  const Expr step = Where(is_copied, x.Like(1), stretch.Step(type, aligns_corners));
  const Expr width = Maximum(step, step.Like(1));
  const Expr reach = width * (is_cubic ? 2 : 1);
  const Expr centres = ((stretch.out.Iota().Cast(type) + 0.5) * step).Unsqueeze({1});
  const Expr firsts =
      Where(is_copied, centres, Maximum(centres - reach + 0.5, step.Like(0))).Cast(kInt64);
  const Expr places = firsts + (reach.Op(kCeil).Cast(kInt64) * 2 + 1).Iota();
  const Expr filter = FilterWeight((places.Cast(type) - centres + 0.5) / width,
                                   is_cubic ? std::optional(-0.5) : std::nullopt);
  const Expr ends =
      Where(is_copied, stretch.out.Iota().Unsqueeze({1}) + 1, (centres + reach + 0.5).Cast(kInt64));
  const Expr is_inside = Less(places, Minimum(ends, stretch.in));
  const Expr weights = Where(is_inside, filter, x.Like(0));
  const Expr total = weights.Reduce(kReduceSum, {1}, true);
  const Expr terms =
      WeightedPixels(x, stretch, places, weights / Where(IsZero(total), x.Like(1), total));
  // A weight of 0 would let in a NaN from outside the window.
  return Where(is_inside.Trailing(stretch.later_axes), terms, x.Like(0))
      .Reduce(kReduceSum, {stretch.axis + 1}, false);
}

Expr Interpolate(Call& c) {
  const Stretches stretches = ReadStretches(c);
  const Expr x = c["self"];
  Require(x.is_float(), "only floats can be interpolated, as PyTorch rounds integers at each step");
  const bool aligns_corners = c.Bool("align_corners");
  const bool is_cubic = c.name().find("cubic") != std::string_view::npos;
  const bool smooths = c.name().ends_with("_aa");
  const auto is_exact = [](const Stretch& each) { return each.ExactRatio().has_value(); };
  const bool needs_factors =
      stretches[0].factor && !aligns_corners && !std::ranges::all_of(stretches, is_exact);
  if (!smooths && x.element() != kFloat64 &&
      (!needs_factors || std::ranges::all_of(stretches, &Stretch::ResizeTakesFactor))) {
    return Resize(
        x, stretches, needs_factors,
        {{"coordinate_transformation_mode", aligns_corners ? "align_corners" : "half_pixel"},
         {"mode", is_cubic ? "cubic" : "linear"}});
  }
  Expr result = x.Widened();
  for (const Stretch& each : stretches) {
    result = (smooths ? BlendWindows : BlendNeighbours)(result, each, aligns_corners, is_cubic);
  }
  return result.Cast(x.element());
}

}  // namespace

void AddInterpolation(Lowerings& table) {
  table.Add(
      "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
      "_upsample_nearest_exact2d _upsample_nearest_exact3d",
      Nearest);
  table.Add(
      "upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d "
      "_upsample_bilinear2d_aa _upsample_bicubic2d_aa",
      Interpolate);
}

}  // namespace tenon::torch
