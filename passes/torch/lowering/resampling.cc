// Upsampling, grid sampling, and the operators of detection models.

#include <algorithm>
#include <cmath>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// The sizes that an upsampling asks for, and the factors if it was given those instead.
struct Scaling {
  Scaling(Call& c, size_t factors_at) : x(c[0]) {
    if (c.Has(1)) {
      for (const Expr& size : c.Items(1)) sizes.push_back(size.Single());
      for (size_t i = factors_at; i < c.size(); ++i)
        Require(!c.Has(i), "it takes sizes or factors, not both");
      return;
    }
    for (const Expr& factor : c.Items(factors_at)) {
      Require(factor.number() > 0, "its factors must be known before run time");
      const Expr size = x.Size(std::ssize(factors) + 2);
      factors.push_back(*factor.number());
      const bool is_whole = factors.back() == std::floor(factors.back());
      sizes.push_back(is_whole ? size * factors.back()
                               : (size.Cast(kFloat64) * factors.back()).Op(kFloor).Cast(kInt64));
    }
  }

  // Whether the sizes are known to be exactly the factors times the input's.
  bool IsExact() const {
    for (int64_t i = 0; i < std::ssize(factors); ++i) {
      if (!sizes[i].number() || *sizes[i].number() != *x.Size(i + 2).number() * factors[i])
        return false;
    }
    return true;
  }
  bool IsWholeMultiple() const {
    for (int64_t i = 0; i < std::ssize(sizes); ++i) {
      const bool is_whole = factors.empty()
                                ? sizes[i].integer() && Mod(*sizes[i].integer(), x.dim(i + 2)) == 0
                                : factors[i] == std::floor(factors[i]);
      if (!is_whole) return false;
    }
    return true;
  }

  Expr Resize(bool by_factors, Attributes attributes) const {
    const Expr nothing =
        x.opset() >= 13 ? Expr() : x.Constant(Tensor::Vector(std::vector<float>()));
    std::vector<float> scales = {1, 1};
    scales.insert(scales.end(), factors.begin(), factors.end());
    Exprs shape = {x.Size(0), x.Size(1)};
    shape.insert(shape.end(), sizes.begin(), sizes.end());
    const Exprs operands = by_factors ? Exprs{nothing, x.Constant(Tensor::Vector(scales))}
                                      : Exprs{nothing, nothing, Concat(shape)};
    return x.Op(kResize, operands, attributes).KnownRank(std::ssize(shape));
  }

  Expr x;
  Exprs sizes;
  std::vector<double> factors;
};

// Unless the factor is whole, Resize rounds otherwise than PyTorch and may pick a neighbour.
Expr Nearest(Call& c) {
  const Scaling scaling(c, 2);
  if (scaling.IsWholeMultiple()) {
    return scaling.Resize(!scaling.factors.empty(),
                          {{"coordinate_transformation_mode", "asymmetric"},
                           {"mode", "nearest"},
                           {"nearest_mode", "floor"}});
  }
  const double offset = c.name().find("exact") != std::string_view::npos ? 0.5 : 0;
  Expr x = scaling.x;
  for (int64_t i = 0; i < std::ssize(scaling.sizes); ++i) {
    const Expr in = x.Size(i + 2);
    const Expr places = scaling.sizes[i].Iota().Cast(kFloat32) + offset;
    const Expr step = scaling.factors.empty() ? in.Cast(kFloat32) / scaling.sizes[i].Cast(kFloat32)
                                              : places.Like(1 / scaling.factors[i]);
    x = x.Gather(i + 2, Minimum((places * step).Cast(kInt64), in - 1));
  }
  return x;
}

Expr Interpolate(Call& c) {
  const Scaling scaling(c, 3);
  const bool aligns_corners = c.Bool(2);
  const bool is_cubic = c.name().find("cubic") != std::string_view::npos;
  const bool by_factors = !scaling.factors.empty() && !aligns_corners && !scaling.IsExact();
  return scaling.Resize(by_factors, {{"coordinate_transformation_mode",
                                      aligns_corners ? "align_corners" : "half_pixel"},
                                     {"mode", is_cubic ? "cubic" : "linear"}});
}

// PyTorch's antialiasing is PIL's.
Expr InterpolateSmoothly(Call& c) {
  const Scaling scaling(c, 3);
  Require(c[0].opset() >= 18, "antialiasing needs opset 18");
  Require(!c.Bool(2), "antialiasing with align_corners=True is not supported");
  const bool is_cubic = c.name().find("cubic") != std::string_view::npos;
  return scaling.Resize(!scaling.factors.empty() && !scaling.IsExact(),
                        {{"antialias", 1},
                         {"cubic_coeff_a", -0.5},
                         {"exclude_outside", 1},
                         {"mode", is_cubic ? "cubic" : "linear"}});
}

Expr GridSample(Call& c) {
  const bool has_new_names = c[0].opset() >= 20;
  const std::string_view modes[] = {has_new_names ? "linear" : "bilinear", "nearest",
                                    has_new_names ? "cubic" : "bicubic"};
  constexpr std::string_view kPaddings[] = {"zeros", "border", "reflection"};
  Require(c.Int(2) >= 0 && c.Int(2) < 3 && c.Int(3) >= 0 && c.Int(3) < 3, "its mode is unknown");
  return c[0].Op(kGridSample, {c[1]},
                 {{"align_corners", c.Bool(4) ? 1 : 0},
                  {"mode", modes[c.Int(2)]},
                  {"padding_mode", kPaddings[c.Int(3)]}});
}

Expr Nms(Call& c) {
  const Expr kept = c[0].Unsqueeze({0}).Op(
      kNonMaxSuppression,
      {c[1].Unsqueeze({0, 1}), c[0].Ints({kToTheEnd}), c.As(2, kFloat32).Single()});
  return kept.Select(1, 2);
}

// roi_align(input, rois, spatial_scale, height, width, sampling_ratio, aligned)
Expr RoiAlign(Call& c) {
  const bool has_modes = c[0].opset() >= 16;
  Require(has_modes || !c.Bool(6), "aligned=True needs opset 16");
  return c[0].Op(kRoiAlign, {c[1].Slice(1, 1, 5), c[1].Select(1, 0).Cast(kInt64)},
                 {{"coordinate_transformation_mode", !has_modes  ? Attribute()
                                                     : c.Bool(6) ? "half_pixel"
                                                                 : "output_half_pixel"},
                  {"output_height", c.Int(3)},
                  {"output_width", c.Int(4)},
                  {"sampling_ratio", std::max<int64_t>(c.Int(5), 0)},
                  {"spatial_scale", c.Float(2)}});
}

}  // namespace

void AddResampling(Lowerings& table) {
  table.Add(
      "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
      "_upsample_nearest_exact2d _upsample_nearest_exact3d",
      "T....", Nearest);
  table.Add("upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d",
            "T.....", Interpolate);
  table.Add("_upsample_bilinear2d_aa _upsample_bicubic2d_aa", "T....", InterpolateSmoothly);
  table.Add("affine_grid_generator", "T..", [](Call& c) {
    return c[0].Op(kAffineGrid, {c.WholeList(1)}, {{"align_corners", c.Bool(2) ? 1 : 0}});
  });
  table.Add("grid_sampler", "TT...", GridSample);
  table.Add("torchvision::nms", "TT.", Nms);
  table.Add("torchvision::roi_align", "TT.....", RoiAlign);
}

}  // namespace tenon::torch
