// Gathering and scattering.

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

// Each element's own position along `axis`, in a shape that broadcasts to a tensor of `rank` axes.
Expr PositionsAlong(const Expr& x, int64_t axis, int64_t rank) {
  return x.Size(axis).Iota().Trailing(rank - 1 - axis);
}

// The full coordinates, along a new last axis, that the indices of a ScatterElements stand for.
Expr CoordinatesOf(const Expr& indices, int64_t axis) {
  Exprs coordinates;
  for (int64_t i = 0; i < indices.rank(); ++i) {
    const Expr along = i == axis
                           ? indices.Cast(kInt64)
                           : PositionsAlong(indices, i, indices.rank()).Expand({indices.Sizes()});
    coordinates.push_back(along.Trailing(1));
  }
  return Concat(coordinates, indices.rank());
}

// GatherND<batch_dims=1>(x, i) -> GatherND(x, Concat(batch position, i))
Exprs GatherBatchAxes(Change& c) {
  const int64_t batch_axes = c.IntOr("batch_dims", 0);
  if (batch_axes == 0) return c.Without({"batch_dims"});
  const Expr indices = c[1];
  Exprs coordinates;
  for (int64_t axis = 0; axis < batch_axes; ++axis) {
    coordinates.push_back(
        PositionsAlong(indices, axis, indices.rank()).Expand({indices.Sizes(0, -1), c.Ints({1})}));
  }
  coordinates.push_back(indices);
  return c.Rebuild({c[0], Concat(coordinates, -1)}, {{"batch_dims", {}}});
}

// One Gather, on the indexed axes made into one.
Exprs GatherFlat(Change& c) {
  const Expr x = c[0];
  const bool is_whole = c.Is(kGatherElements);
  const int64_t axis = is_whole ? x.Axis(c.IntOr("axis", 0)) : 0;
  if (!is_whole && !c[1].dim(-1).is_number()) Refuse("the length of its coordinates is unknown");
  const int64_t count = is_whole ? x.rank() : c[1].dim(-1).number();
  if (count == 0) Refuse("its coordinates are empty");
  Expr flat;
  for (int64_t i = 0; i < count; ++i) {
    const Expr size = x.Size(i).Scalar();
    const Expr along = !is_whole   ? FromFront(c[1].Gather(-1, c.Int(i)), size)
                       : i == axis ? FromFront(c[1].Cast(kInt64), size)
                                   : PositionsAlong(c[1], i, count);
    flat = flat ? flat * size + along : along;
  }
  return {x.Reshape({x.Sizes(0, count).Product(), x.Sizes(count)}).Gather(0, flat)};
}

Exprs ScatterAsElements(Change& c) { return c.RebuildAs(kScatterElements, c.operands(), {}); }

Exprs ElementsAsScatter(Change& c) {
  const int64_t axis = c[0].Axis(c.IntOr("axis", 0));
  return c.RebuildAs(kScatter, {c[0], FromFront(c[1], c[0].Size(axis)), c[2]}, {{"axis", axis}});
}

// Indices may repeat, so the updates are applied one after another.
Exprs ScatterReduction(Change& c) {
  const std::string_view reduction = c.StringOr("reduction", "none");
  const bool is_extreme = reduction == "max" || reduction == "min";
  if (c.step() == 18 && !is_extreme) return {};
  if (reduction == "none") return c.Without({"reduction"});
  if (!is_extreme && reduction != "add" && reduction != "mul")
    Refuse("there is no reduction ", Named(reduction));
  c.Slow("it takes one trip of a Loop for each update");
  const Expr x = c[0];
  const Expr indices = c.Is(kScatterND) ? c[1] : CoordinatesOf(c[1], x.Axis(c.IntOr("axis", 0)));
  const Expr count = indices.Sizes(0, -1).Product();
  const Expr rows = indices.Reshape({count, c.Ints({1}), indices.Size(-1)});
  const Expr updates = c[2].Reshape({count, c.Ints({1}), c[2].Sizes(indices.rank() - 1)});
  const Expr yes = c.Constant(Tensor::Scalar(true));
  const Expr trips = count.Scalar();
  const bool grows = reduction == "add" || reduction == "max";
  const OpName& op = x.Is(kBool)  ? (grows ? kOr : kAnd)
                     : is_extreme ? (grows ? kMax : kMin)
                                  : (grows ? kAdd : kMul);
  return c.EmitLoop(
      kLoop, {trips, yes, x}, {}, {trips.type(), yes.type(), x.type()}, 1, [&](const Exprs& given) {
        const Expr row = rows.Gather(0, given[0]);
        const Expr merged = given[2].Op(kGatherND, {row}).Op(op, {updates.Gather(0, given[0])});
        return Exprs{given[1], given[2].Op(kScatterND, {row, merged})};
      });
}

Exprs TensorScatterParts(Change& c) {
  const Expr cache = c[0];
  const Expr update = c[1];
  const int64_t axis = cache.Axis(c.IntOr("axis", -2));
  Expr positions = PositionsAlong(update, axis, cache.rank());
  if (c[2]) positions = positions + c[2].Trailing(cache.rank() - 1);
  if (c.StringOr("mode", "linear") == "circular") positions = positions % cache.Size(axis);
  return {
      cache.Op(kScatterElements, {positions.Expand({update.Sizes()}), update}, {{"axis", axis}})};
}

// Adds each element of each block to its pixel of the padded image.
Exprs Col2ImParts(Change& c) {
  if (!c[1].dim(0).is_number()) Refuse("the number of its spatial axes is unknown");
  const int64_t rank = c[1].dim(0).number();
  if (rank < 1) Refuse("it has no spatial axis");
  const Shape dilations = c.IntsOr("dilations", Shape(rank, 1));
  const Shape strides = c.IntsOr("strides", Shape(rank, 1));
  const Shape pads = c.IntsOr("pads", Shape(2 * rank));
  Exprs padded;
  // Its axes are those of the block, then those of the blocks' places.
  Expr pixels = c.Int(0);
  for (int64_t i = 0; i < rank; ++i) {
    padded.push_back(c[1].At(i) + c.Int(pads.at(i) + pads.at(rank + i)));
    const Expr dilation = c.Int(dilations.at(i));
    const Expr stride = c.Int(strides.at(i));
    const Expr places = (padded[i] - (c[2].At(i) - 1) * dilation - 1) / stride + 1;
    pixels = pixels * padded[i] + (c[2].At(i).Iota() * dilation).Trailing(2 * rank - 1 - i) +
             (places.Iota() * stride).Trailing(rank - 1 - i);
  }
  const Expr x = c[0];
  const Expr planes = Concat({x.Size(0), x.Size(1) / c[2].Product()});
  const Expr zeros = x.Like(0).Expand({Concat(padded).Product(), planes});
  const Expr terms = x.Reshape({planes, pixels.Count()}).Transpose({2, 0, 1});
  constexpr int64_t kOpsetWithReduction = 16;
  // ONNX Runtime scatters no sums of 16-bit floats.
  const bool is_half = terms.Is(kFloat16) || terms.Is(kBFloat16);
  const auto wide = [&](const Expr& y) { return is_half ? y.Cast(kFloat32) : y; };
  Expr sums = c.Emit(kScatterND, {wide(zeros), pixels.View({-1, 1}), wide(terms)},
                     {{"reduction", "add"}}, 1, kOpsetWithReduction)[0];
  if (is_half) sums = sums.CastLike(terms);
  const Expr starts = c.Ints(Shape(pads.begin(), pads.begin() + rank));
  return {sums.Transpose({1, 2, 0})
              .Reshape({planes, Concat(padded)})
              .Op(kSlice, {starts, starts + c[1], c.Ints(Span(2, 2 + rank))})};
}

}  // namespace

void AddIndexingRules(RuleSet& rules) {
  AddRule(rules, "gather-batch-axes", GatherBatchAxes);
  AddRule(rules, "gather-flat", GatherFlat);
  AddRule(rules, "scatter-as-elements", ScatterAsElements);
  AddRule(rules, "elements-as-scatter", ElementsAsScatter);
  AddRule(rules, "scatter-reduction", ScatterReduction);
  AddRule(rules, "tensor-scatter-parts", TensorScatterParts);
  AddRule(rules, "col2im-parts", Col2ImParts);
}

}  // namespace tenon::onnx::opsets
