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
  const Expr theta = c["theta"];
  const Exprs sizes = c.Items("size");
  const int64_t spatial = std::ssize(sizes) - 2;
  Require(spatial == 2 || spatial == 3, "it needs 4 or 5 sizes");
  const auto column = [&](int64_t i) {
    return theta.Select(2, i).Unsqueeze(Sequential(spatial, 1));
  };
  Expr grid = column(spatial);
  for (int64_t i = 0; i < spatial; ++i) {
    const Expr line = GridLine(sizes[spatial + 1 - i], c.Bool("align_corners"), theta.element());
    grid = grid + line.Trailing(i + 1) * column(i);
  }
  return grid;
}

Expr GridSample(Call& c) {
  const bool has_new_names = c["input"].opset() >= 20;
  const std::string_view modes[] = {has_new_names ? "linear" : "bilinear", "nearest",
                                    has_new_names ? "cubic" : "bicubic"};
  constexpr std::string_view kPaddings[] = {"zeros", "border", "reflection"};
  Require(c.Int("interpolation_mode") >= 0 && c.Int("interpolation_mode") < 3 &&
              c.Int("padding_mode") >= 0 && c.Int("padding_mode") < 3,
          "its mode is unknown");
  return c["input"].Op(kGridSample, {c["grid"]},
                       {{"align_corners", c.Bool("align_corners") ? 1 : 0},
                        {"mode", modes[c.Int("interpolation_mode")]},
                        {"padding_mode", kPaddings[c.Int("padding_mode")]}});
}

Expr Nms(Call& c) {
  const Expr kept = c["dets"].Unsqueeze({0}).Op(
      kNonMaxSuppression, {c["scores"].Unsqueeze({0, 1}), c["dets"].Ints({kToTheEnd}),
                           c.As("iou_threshold", kFloat32).Single()});
  return kept.Select(1, 2);
}

Expr RoiAlign(Call& c) {
  const bool has_modes = c["input"].opset() >= 16;
  Require(has_modes || !c.Bool("aligned"), "aligned=True needs opset 16");
  return c["input"].Op(
      kRoiAlign, {c["rois"].Slice(1, 1, 5), c["rois"].Select(1, 0).Cast(kInt64)},
      {{"coordinate_transformation_mode", !has_modes          ? Attribute()
                                          : c.Bool("aligned") ? "half_pixel"
                                                              : "output_half_pixel"},
       {"output_height", c.Int("pooled_height")},
       {"output_width", c.Int("pooled_width")},
       {"sampling_ratio", std::max<int64_t>(c.Int("sampling_ratio"), 0)},
       {"spatial_scale", c.Float("spatial_scale")}});
}

// Samples the input where each element of the kernel falls, and then only mixes channels. Few
// runtimes have ONNX's DeformConv.
Expr DeformableConvolution(Call& c) {
  const Expr x = c["input"];
  const Expr weight = c["weight"];
  const auto number = [&](int64_t n) { return x.Ints({n}); };
  const Expr batch = x.Size(0) * c["offset_groups"];
  const Expr channels = x.Size(1) / c["offset_groups"];
  const Expr taps = weight.Count({2, 3});
  const Expr height = c["offset"].Size(2);
  const Expr width = c["offset"].Size(3);
  const Expr shifts = c["offset"].Reshape({batch, taps, number(2), height, width});
  // Between -1 and 1, along the rows or along the columns.
  const auto coordinate = [&](int64_t i, const Expr& tap, const Expr& place) {
    const Expr whole = (tap * c[i == 0 ? "dilation_h" : "dilation_w"]).Trailing(2) +
                       place * c[i == 0 ? "stride_h" : "stride_w"] - c[i == 0 ? "pad_h" : "pad_w"];
    const Expr size = x.Size(i + 2).Cast(x.element());
    return (((shifts.Select(2, i) + whole.Cast(x.element())) * 2 + 1) / size - 1).Trailing(1);
  };
  const Expr grid = Concat({coordinate(1, Remainder(taps.Iota(), weight.Size(3)), width.Iota()),
                            coordinate(0, taps.Iota() / weight.Size(3), height.Iota().Trailing(1))},
                           4)
                        // Beyond this all is padding, and ONNX Runtime's positions would overflow.
                        .Op(kClip, {x.Like(-4), x.Like(4)});
  Expr samples = x.Reshape({batch, channels, x.Size(2), x.Size(3)})
                     .Op(kGridSample, {grid.Reshape({batch, taps * height, width, number(2)})});
  if (c.Bool("use_mask"))
    samples = samples * c["mask"].Reshape({batch, number(1), taps * height, width});
  const Expr mixer = weight.Reshape({weight.Size(0), weight.Size(1) * taps, number(1), number(1)});
  return samples.Reshape({x.Size(0), x.Size(1) * taps, height, width})
      .Op(kConv, {mixer, c["bias"]}, {{"group", c.Int("groups")}});
}

}  // namespace

void AddResampling(Lowerings& table) {
  table.AddInFloat32("affine_grid_generator", AffineGrid);
  table.Add("grid_sampler grid_sampler_2d grid_sampler_3d", GridSample);
  table.Add("torchvision::nms", Nms);
  table.Add("torchvision::roi_align", RoiAlign);
  table.AddInFloat32("torchvision::deform_conv2d", DeformableConvolution);
}

}  // namespace tenon::torch
