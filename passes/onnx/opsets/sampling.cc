// Operators that read an image at computed places.

#include "passes/onnx/opsets/change.h"
#include "passes/onnx/opsets/interpolation.h"

namespace tenon::onnx::opsets {
namespace {

struct Sampler {
  std::string_view mode = "linear";
  std::string_view padding = "zeros";
  bool aligns_corners = false;

  Expr Inside(const Expr& positions, const Expr& size) const {
    if (padding != "reflection") return Min(Max(positions, 0), size - 1);
    const Expr period = aligns_corners ? Max((size - 1) * 2, 1) : size * 2;
    const Expr folded = positions % period;
    return Where(folded < size, folded, period - folded - (aligns_corners ? 0 : 1));
  }

  // `x` is [batch, channel, spatial...]. `places` has one [batch, place] for each spatial axis, in
  // pixels. Gives [batch, channel, place].
  Expr Read(const Expr& x, const Exprs& places) const {
    const auto rank = std::ssize(places);
    // These get an axis of neighbours for each spatial one.
    Expr pixels;
    Expr weights;
    Expr is_inside;
    for (int64_t i = 0; i < rank; ++i) {
      const Neighbours around =
          mode == "nearest" ? Neighbours{places[i].Op(kRound).Cast(kInt64).Trailing(1)}
                            : NeighboursOf(places[i], mode.ends_with("cubic") ? std::optional(-0.75)
                                                                              : std::nullopt);
      const auto spread = [&](const Expr& part) {
        return part.Unsqueeze(Span(2, 2 + i)).Trailing(rank - 1 - i);
      };
      const Expr size = x.Size(2 + i);
      const Expr positions = spread(around.positions);
      const Expr inside = Inside(positions, size);
      pixels = pixels ? pixels * size + inside : inside;
      if (around.weights)
        weights = weights ? weights * spread(around.weights) : spread(around.weights);
      if (padding != "zeros") continue;
      is_inside = is_inside ? is_inside & Equal(inside, positions) : Equal(inside, positions);
    }
    const Expr planes = x.Sizes(0, 2);
    const Expr count = pixels.Sizes(1).Product();
    const Expr indices =
        pixels.Reshape({x.Size(0), x.site().Ints({1}), count}).Expand({planes, count});
    Expr values = x.Reshape({planes, x.Sizes(2, 2 + rank).Product()})
                      .Op(kGatherElements, {indices}, {{"axis", 2}})
                      .Reshape({planes, pixels.Sizes(1)});
    if (is_inside) values = Where(is_inside.Unsqueeze({1}), values, values.Like(0));
    if (!weights) return values.Squeeze(Span(3, 3 + rank));
    if (x.is_integer()) Refuse("it interpolates integers");
    return (values * weights.CastLike(x).Unsqueeze({1}))
        .Reduce(kReduceSum, Span(3, 3 + rank), false);
  }
};

Exprs GridSampleParts(Change& c) {
  const Sampler sampler{c.StringOr("mode", "linear"), c.StringOr("padding_mode", "zeros"),
                        c.Flag("align_corners")};
  const Expr x = c[0];
  const Expr grid = c[1].Is(kFloat64) ? c[1] : c[1].Cast(kFloat32);
  const Expr ranked = x.has_rank() ? x : grid;
  // ONNX Runtime takes volumes before opset 20 too.
  const int64_t rank = c.step() < 20 && !ranked.has_rank() ? 2 : ranked.rank() - 2;
  if (rank < 1) Refuse("it has no spatial axis");
  const Expr shape = grid.Sizes(1, 1 + rank);
  const Expr flat = grid.Reshape({grid.Size(0), shape.Product(), c.Ints({rank})});
  Exprs places;
  for (int64_t i = 0; i < rank; ++i) {
    const Expr size = x.Size(2 + i).CastLike(grid);
    const Expr shifted = flat.Gather(2, c.Int(rank - 1 - i)) + 1;
    places.push_back(sampler.aligns_corners ? shifted / 2 * (size - 1) : (shifted * size - 1) / 2);
  }
  return {sampler.Read(x, places).Reshape({x.Sizes(0, 2), shape})};
}

// Opset 20 brought any rank, and so new names for the modes. ONNX Runtime brought float64 with it.
Exprs GridSampleModes(Change& c) {
  const Expr x = c[0].has_rank() ? c[0] : c[1];
  if (!c.is_up() && (x.rank() != 4 || c[0].Is(kFloat64))) return GridSampleParts(c);
  const std::string_view mode = c.StringOr("mode", "nearest");
  if (mode == "nearest") return {};
  const std::string_view plain = mode.ends_with("cubic") ? "cubic" : "linear";
  return c.Rebuild(c.operands(), {{"mode", absl::StrCat(c.is_up() ? "" : "bi", plain)}});
}

Exprs AffineGridParts(Change& c) {
  const Expr theta = c[0];
  const Dim spatial = theta.dim(1).is_number() ? theta.dim(1) : c[1].dim(0) - 2;
  if (!spatial.is_number()) Refuse("the number of its spatial axes is unknown");
  const int64_t rank = spatial.number();
  if (rank < 1) Refuse("it has no spatial axis");
  const auto column = [&](int64_t index) {
    return theta.Gather(2, c.Int(index)).Unsqueeze(Span(1, 1 + rank));
  };
  Expr grid = column(rank);
  for (int64_t i = 0; i < rank; ++i) {
    const Expr size = c[1].At(2 + i);
    const ElementType real = theta.Is(kFloat64) ? kFloat64 : kFloat32;
    const Expr twice = size.Iota().Cast(real) * 2;
    const Expr gaps = Max(size.Cast(real) - 1, 1);
    // Where one point is both corners, ONNX Runtime takes the last.
    const Expr steps = c.Flag("align_corners") ? (twice + (gaps + 1 - size.Cast(real)) * 2) / gaps
                                               : (twice + 1) / size.Cast(real);
    grid = grid + (steps - 1).CastLike(theta).Trailing(rank - i) * column(rank - 1 - i);
  }
  return {grid};
}

Exprs DeformConvParts(Change& c) {
  const Expr x = c[0];
  const Expr weights = c[1];
  const int64_t rank = weights.rank() - 2;
  if (rank < 1) Refuse("its weights have no spatial axis");
  const Shape dilations = c.IntsOr("dilations", Shape(rank, 1));
  const Shape strides = c.IntsOr("strides", Shape(rank, 1));
  const Shape pads = c.IntsOr("pads", Shape(2 * rank));
  const Expr groups = c.Ints({c.IntOr("group", 1)});
  const Expr offset_groups = c.Ints({c.IntOr("offset_group", 1)});
  const Expr batch = x.Size(0);
  const Expr images = batch * offset_groups;
  const Expr kernel = weights.Sizes(2);
  const Expr stops = c[2].Sizes(2, 2 + rank);
  const Expr count = kernel.Product() * stops.Product();
  const Expr offsets = c[2].Reshape({images, kernel, c.Ints({rank}), stops});
  Exprs places;
  for (int64_t i = 0; i < rank; ++i) {
    const Expr regular =
        (kernel.At(i).Iota() * c.Int(dilations.at(i))).Trailing(2 * rank - 1 - i) +
        (stops.At(i).Iota() * c.Int(strides.at(i)) - c.Int(pads.at(i))).Trailing(rank - 1 - i);
    const Expr offset = offsets.Gather(1 + rank, c.Int(i));
    const Expr wide = offset.Is(kFloat64) ? offset : offset.Cast(kFloat32);
    places.push_back((wide + regular.CastLike(wide)).Reshape({images, count}));
  }
  Expr columns =
      Sampler().Read(x.Reshape({images, x.Size(1) / offset_groups, x.Sizes(2, 2 + rank)}), places);
  if (c[4]) columns = columns * c[4].Reshape({images, c.Ints({1}), count});
  const Expr depth = weights.Sizes(1).Product();
  const Expr y = weights.Reshape({groups, weights.Size(0) / groups, depth})
                     .Op(kMatMul, {columns.Reshape({batch, groups, depth, stops.Product()})})
                     .Reshape({batch, weights.Size(0), stops});
  return {c[3] ? y + c[3].Trailing(rank) : y};
}

// Opset 16 brought half_pixel, as the default. Shifting the boxes does not give it: the older
// operator also widens each box to a whole pixel.
Exprs RoiAlignCoordinates(Change& c) {
  constexpr std::string_view kName = "coordinate_transformation_mode";
  if (c.is_up()) return c.Rebuild(c.operands(), {{kName, "output_half_pixel"}});
  if (c.StringOr(kName, "half_pixel") == "half_pixel") Refuse("its half_pixel came with opset 16");
  return c.Without({kName});
}

}  // namespace

void AddSamplingRules(RuleSet& rules) {
  AddRule(rules, "grid-sample-parts", GridSampleParts);
  AddRule(rules, "grid-sample-modes", GridSampleModes);
  AddRule(rules, "affine-grid-parts", AffineGridParts);
  AddRule(rules, "deform-conv-parts", DeformConvParts);
  AddRule(rules, "roi-align-coordinates", RoiAlignCoordinates);
}

}  // namespace tenon::onnx::opsets
