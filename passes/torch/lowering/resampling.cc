// Grid sampling, and the operators of detection models.

#include <algorithm>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// The coordinates of `count` pixels, between -1 and 1. A single one is at 0, also with corners.
Expr GridLine(const Expr& count, bool aligns_corners, ElementType type) {
  const Expr span = aligns_corners ? Maximum(count - 1, count.Like(1)) : count;
  return (count.Iota() * 2 + 1 - count).Cast(type) / span.Cast(type);
}

// ONNX's AffineGrid divides by 0 for an axis of one pixel. The sizes are N, C, (D,) H and W.
Expr AffineGrid(Call& c) {
  const Expr theta = c[0];
  const Exprs sizes = c.Items(1);
  const int64_t spatial = std::ssize(sizes) - 2;
  Require(spatial == 2 || spatial == 3, "it needs 4 or 5 sizes");
  const auto column = [&](int64_t i) {
    return theta.Select(2, i).Unsqueeze(Sequential(spatial, 1));
  };
  Expr grid = column(spatial);
  for (int64_t i = 0; i < spatial; ++i) {
    const Expr line = GridLine(sizes[spatial + 1 - i], c.Bool(2), theta.element());
    grid = grid + line.Trailing(i + 1) * column(i);
  }
  return grid;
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
  table.AddInFloat32("affine_grid_generator", "T..", AffineGrid);
  table.Add("grid_sampler", "TT...", GridSample);
  table.Add("torchvision::nms", "TT.", Nms);
  table.Add("torchvision::roi_align", "TT.....", RoiAlign);
}

}  // namespace tenon::torch
