// Grid sampling, and the operators of detection models.

#include <algorithm>

#include "passes/onnx/bounds/magnitudes.h"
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

// Beyond this coordinate even a cubic kernel sees only padding, in an image of any size.
constexpr double kFarOutside = 8;

// Whether bounds keep all positions where float32 still tells a pixel from the next.
bool StaysNearImage(const Expr& grid, const Expr& image) {
  // In a loop that is still being built, a bound would hold only for the first trip.
  const Block& block = grid.value()->block();
  if (block.owner() != nullptr || !block.graph().is_main()) return false;
  const double bound = rules::MagnitudeOf(*grid.value()).overall();
  if (bound <= kFarOutside) return true;
  const auto is_small = [&](Dim size) {
    return size.is_number() && (bound + 1) * static_cast<double>(size.number()) <= 0x1p24;
  };
  return image.has_rank() && image.rank() > 2 &&
         std::ranges::all_of(image.type().dims().subspan(2), is_small);
}

// ONNX Runtime's positions overflow far from the image, so such coordinates are brought near. What
// one that is not finite gives differs between PyTorch's kernels; this follows those for the CPU.
Expr GridSample(Call& c) {
  const bool has_new_names = c["input"].opset() >= 20;
  const std::string_view modes[] = {has_new_names ? "linear" : "bilinear", "nearest",
                                    has_new_names ? "cubic" : "bicubic"};
  constexpr std::string_view kPaddings[] = {"zeros", "border", "reflection"};
  Require(c.Int("interpolation_mode") >= 0 && c.Int("interpolation_mode") < 3 &&
              c.Int("padding_mode") >= 0 && c.Int("padding_mode") < 3,
          "its mode is unknown");
  const std::string_view mode = modes[c.Int("interpolation_mode")];
  const std::string_view padding = kPaddings[c.Int("padding_mode")];
  const auto sample = [&](const Expr& at) {
    return c["input"].Op(kGridSample, {at},
                         {{"align_corners", c.Bool("align_corners") ? 1 : 0},
                          {"mode", mode},
                          {"padding_mode", padding}});
  };
  const Expr grid = c["grid"];
  if (StaysNearImage(grid, c["input"])) return sample(grid);
  const bool reflects = padding == "reflection";
  // Reflections repeat after twice the image's width of 2.
  const Expr near = reflects ? grid.Op(kMod, {grid.Like(4)}, {{"fmod", 1}})
                             : grid.Op(kClip, {grid.Like(-kFarOutside), grid.Like(kFarOutside)});
  const bool is_volume = grid.dim(-1) == 3 || (c["input"].has_rank() && c["input"].rank() == 5);
  const auto zero_or_nan = [&] {
    return (grid * 0).Reduce(kReduceSum, {is_volume ? 4 : 3}, /*keep=*/false).Unsqueeze({1});
  };
  if (is_volume || (mode == "nearest" && padding == "zeros")) {
    // With corners, no finite coordinate lies outside an axis of one pixel.
    const auto may_be_single = [&](int64_t axis) { return c["input"].dim(axis).lower_bound() < 2; };
    if (padding == "zeros" && c.Bool("align_corners") &&
        std::ranges::any_of(Sequential(is_volume ? 3 : 2, 2), may_be_single)) {
      return Where(IsNaN(zero_or_nan()), grid.Like(0), sample(near));
    }
    return sample(Where(IsNaN(near), grid.Like(reflects ? 1 : kFarOutside), near));
  }
  if (padding != "zeros" && !mode.ends_with("cubic")) return sample(near);
  return sample(near) + zero_or_nan();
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
