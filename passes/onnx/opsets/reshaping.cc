// Operators that give the same elements another shape, or cut, pad and repeat them.

#include <algorithm>
#include <cmath>

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

// Whether `size` can be 0 only if `other` is.
bool VanishesOnlyWith(Dim size, Dim other, const ShapeFacts& facts) {
  if (size == other || other == 0) return true;
  if (!size.is_symbolic() || !other.is_symbolic()) return false;
  return std::ranges::all_of(Factors(size), [&](Dim factor) {
    return facts.IsPositive(factor) || ExactDiv(other, factor).has_value();
  });
}

// Without `allowzero`, a size of 0 stands for the operand's size on that axis.
Exprs ReshapeAllowZero(Change& c) {
  if (!c.Flag("allowzero")) return c.Without({"allowzero"});
  if (c.IntOr("allowzero", 0) != 1) c.Disputed("an allowzero other than 0 and 1");
  const Expr x = c[0];
  const Expr shape = c[1];
  const auto plain = [&](const Expr& data, const Expr& sizes) {
    return c.Rebuild({data, sizes}, {{"allowzero", {}}});
  };
  if (x.is_never_empty()) return plain(x, shape);
  if (const std::optional<Contents> sizes = shape.contents()) {
    const ShapeFacts& facts = c.knowledge().facts();
    Shape doubtful;
    bool copies_rightly = true;
    for (int64_t i = 0; i < std::ssize(*sizes); ++i) {
      const Dim size = (*sizes)[i];
      // It cannot stand beside a 0.
      if (size == -1) return plain(x, shape);
      if (facts.IsPositive(size)) continue;
      doubtful.push_back(i);
      copies_rightly &= VanishesOnlyWith(size, x.dim(i), facts);
    }
    if (copies_rightly) return plain(x, shape);
    if (doubtful.size() == 1) {
      Shape others(sizes->size(), 1);
      others[doubtful[0]] = 0;
      return plain(x, (shape + 1) * c.Ints(others) - 1);
    }
  }
  // Gives the operand a size of 0 wherever the shape has one. This copies the data.
  const Expr is_filled = shape.Cast(kBool).Cast(kInt64);
  const Expr flat = plain(x, Concat({c.Int(1).Expand({shape.Sizes()}), c.Ints({-1})}))[0];
  return plain(flat.Expand({is_filled, c.Ints({1})}), shape);
}

// Before opset 9, Flatten takes only floats.
Exprs FlattenAsReshape(Change& c) {
  if (c.history().FindMisfit(c.node(), c.opset()) == nullptr) return {};
  const int64_t axis = c.IntOr("axis", 1);
  if (axis == 0) return {c[0].View({1, -1})};
  return {c[0].Reshape({c[0].Sizes(0, axis).Product(), c[0].Sizes(axis).Product()})};
}

Exprs ExpandAsProduct(Change& c) {
  const Expr x = c[0].Is(kBool) ? c[0].Cast(kInt32) : c[0];
  if (x.Is(kString) || !c[1].dim(0).is_number()) return {};
  if (c[1].dim(0) == 0) return {c[0]};
  const Expr ones = x.Like(1).Trailing(c[1].dim(0).number()).Op(kTile, {c[1]});
  return {(x * ones).CastLike(c[0])};
}

// Squeeze(x, [1]) -> Squeeze<axes=[1]>(x), or a Reshape if the axes are known only at run time.
Exprs SqueezeAxes(Change& c) {
  const Expr x = c[0];
  if (c.node().num_inputs() == 1) return {};
  if (const std::optional<Shape> axes = c[1] ? c[1].ints() : Shape()) {
    if (axes->empty()) return c.Is(kSqueeze) ? c.Rebuild({x}) : Exprs{x};
    return c.Rebuild({x}, {{"axes", *axes}});
  }
  const Expr sizes = x.Sizes();
  if (c.Is(kSqueeze)) {
    const Expr is_gone = NamedAxes(c[1], x.Rank()) | (Equal(c[1].Count(), 0) & Equal(sizes, 1));
    return {x.Reshape({sizes.Op(kCompress, {~is_gone}, {{"axis", 0}})})};
  }
  const Expr is_old = (~NamedAxes(c[1], x.Rank() + c[1].Count())).Cast(kInt64);
  return {
      x.Reshape({Concat({c.Ints({1}), sizes}).Gather(0, is_old.Op(kCumSum, {c.Int(0)}) * is_old)})};
}

Exprs SlicesOfSizes(Change& c, const Expr& sizes) {
  Exprs pieces;
  Expr start = c.Ints({0});
  for (size_t i = 0; i < c.node().num_outputs(); ++i) {
    const Expr end = start + sizes.At(i);
    pieces.push_back(c[0].Slice(c.IntOr("axis", 0), std::exchange(start, end), end));
  }
  return pieces;
}

// Split(x, [2, 3]) -> Split<split=[2, 3]>(x), or Slices if the sizes are known only at run time.
Exprs SplitSizes(Change& c) {
  if (c.node().num_inputs() == 1) return {};
  if (const std::optional<Shape> sizes = c[1] ? c[1].ints() : Shape()) {
    return c.Rebuild({c[0]}, {{"split", sizes->empty() ? Attribute() : *sizes}});
  }
  return SlicesOfSizes(c, c[1]);
}

// Since opset 18 a Split into equal pieces says so, and the last may be smaller.
Exprs SplitCount(Change& c) {
  const auto count = static_cast<int64_t>(c.node().num_outputs());
  const bool has_sizes = c[1] && c[1].type().num_elements() != 0;
  const int64_t axis = c.IntOr("axis", 0);
  if (c.is_up()) {
    if (has_sizes) return {};
    if (c[0].IsNeverEmptyAlong(axis)) return c.Rebuild({c[0]}, {{"num_outputs", count}});
    // ONNX Runtime rejects `num_outputs` on an empty axis.
    return c.Rebuild({c[0], Concat(Exprs(count, c[0].Size(axis) / c.Int(count)))});
  }
  if (has_sizes || Mod(c[0].dim(axis), count) == 0) return c.Without({"num_outputs"});
  const Expr size = c[0].Size(axis);
  const Expr piece = (size + c.Int(count - 1)) / c.Int(count);
  Exprs sizes(count, piece);
  sizes.back() = size - piece * c.Int(count - 1);
  // Such a Split fails if it runs, but may stand in a branch that does not.
  if (sizes.back().number().value_or(0) < 0) return SlicesOfSizes(c, Concat(sizes));
  return c.Rebuild({c[0], Concat(sizes)}, {{"num_outputs", {}}});
}

// ONNX Runtime takes the largest int32 or int64 for "all the way" even where a Slice runs backward.
Expr BackwardEnd(Change& c, const Expr& end) {
  if (c.follows_standard()) return end;
  const Expr is_largest =
      Equal(end, c.Int(kLastIndex)) | Equal(end, c.Int(std::numeric_limits<int32_t>::max()));
  if (is_largest.number() == 1) c.Disputed("a backward Slice that ends at the largest integer");
  return Where(is_largest, c.Int(-kLastIndex), end);
}

// Before opset 10, a Slice has constant bounds and no steps. Otherwise its positions are gathered.
Exprs SliceBounds(Change& c) {
  const auto count = c[1].dim(0);
  if (!count.is_number()) Refuse("the number of its axes is unknown");
  const std::optional<Shape> axes = c[3] ? c[3].ints() : Span(0, count.number());
  const std::optional<Shape> steps = c[4] ? c[4].ints() : Shape(count.number(), 1);
  if (!axes || !steps) Refuse("before opset 10, its axes and steps must be constants");
  if (c[1].ints() && c[2].ints() && *steps == Shape(steps->size(), 1)) {
    return c.Rebuild({c[0]}, {{"starts", *c[1].ints()}, {"ends", *c[2].ints()}, {"axes", *axes}});
  }
  Expr x = c[0];
  for (size_t i = 0; i < axes->size(); ++i) {
    const Expr size = c[0].Size(axes->at(i));
    const bool is_backward = steps->at(i) < 0;
    const auto position = [&](const Expr& bound, double least) {
      const Expr given = Min(bound, size);
      return Min(Max(Where(given < 0, given + size, given), least), is_backward ? size - 1 : size);
    };
    const Expr start = position(c[1].At(i).Cast(kInt64), 0);
    const Expr bound = c[2].At(i).Cast(kInt64);
    const Expr end = is_backward ? position(BackwardEnd(c, bound), -1) : position(bound, 0);
    x = x.Gather(axes->at(i), start.Scalar().Op(kRange, {end.Scalar(), c.Int(steps->at(i))}));
  }
  return {x};
}

Exprs PadAxes(Change& c) {
  if (c.node().num_inputs() < 4) return {};
  if (!c[3]) return c.Rebuild({c[0], c[1], c[2]});
  const Expr rank = c[0].Rank();
  const Expr axes = c[3].Cast(kInt64) % rank;
  const Expr pads =
      c.Int(0).Expand({rank * 2}).Op(kScatterElements, {Concat({axes, axes + rank}), c[1]});
  return c.Rebuild({c[0], pads, c[2]});
}

// Negative pads crop first.
Exprs PadWrap(Change& c) {
  if (c.StringOr("mode", "constant") != "wrap") return {};
  const std::optional<Shape> axes = c[3] ? c[3].ints() : Span(0, c[0].rank());
  if (!axes) Refuse("before opset 19, wrapping needs constant axes");
  Expr x = c[0];
  for (int64_t i = 0; i < std::ssize(*axes); ++i) {
    const Expr before = c[1].At(i).Scalar();
    const Expr after = c[1].At(i + std::ssize(*axes)).Scalar();
    if (before.number() == 0 && after.number() == 0) continue;
    const Expr kept = c[0].Size(axes->at(i)).Scalar() + Min(before, 0) + Min(after, 0);
    const Expr positions = (0 - Max(before, 0)).Op(kRange, {kept + Max(after, 0), c.Int(1)});
    x = x.Gather(axes->at(i), positions % Max(kept, 1) - Min(before, 0));
  }
  return {x};
}

// Joins the borders to the operand, one axis after another.
Expr PadByJoining(Change& c, const Shape& pads) {
  const std::string_view mode = c.StringOr("mode", "constant");
  const int64_t rank = std::ssize(pads) / 2;
  Expr x = c[0].WithRank(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t before = pads[axis];
    const int64_t after = pads[rank + axis];
    const auto crop = [&] {
      if (before >= 0 && after >= 0) return;
      x = x.Slice(axis, std::max<int64_t>(-before, 0), after < 0 ? after : kLastIndex);
    };
    // `edge` is the index of the element next to it, and `mirrored` those that it reflects.
    const auto border = [&](int64_t count, int64_t edge, int64_t mirrored) {
      if (mode == "constant") return x.Slab(axis, count, c[2] ? c[2].Scalar() : x.Like(0));
      Shape indices = mode == "edge" ? Shape(count, edge) : Span(mirrored, mirrored + count);
      std::ranges::reverse(indices);
      return x.Gather(axis, c.Ints(indices));
    };
    if (mode != "constant") crop();
    Exprs parts = {x};
    if (before > 0) parts.insert(parts.begin(), border(before, 0, 1));
    if (after > 0) parts.push_back(border(after, -1, -1 - after));
    x = Concat(parts, axis);
    if (mode == "constant") crop();
  }
  return x;
}

// Before opset 11, Pad takes only floats, and its value is an attribute of float32.
Exprs PadAttributes(Change& c) {
  // ONNX Runtime wraps at any opset.
  if (Exprs wrapped = PadWrap(c); !wrapped.empty()) return wrapped;
  const std::optional<Shape> pads = c[1].ints();
  if (!pads) Refuse("before opset 11, its pads must be constants");
  const std::optional<double> value = c[2] ? c[2].number() : 0;
  if (c[0].is_integer() || !value ||
      (static_cast<float>(*value) != *value && !std::isnan(*value))) {
    return {PadByJoining(c, *pads)};
  }
  return c.Rebuild({c[0]}, {{"pads", *pads}, {"value", *value}});
}

Exprs CenterCropParts(Change& c) {
  Expr x = c[0];
  const Shape axes = c.Has("axes") ? c.IntsOr("axes", {}) : Span(0, x.rank());
  if (axes.empty()) return {x};
  Exprs sizes;
  for (const int64_t axis : axes) sizes.push_back(x.Size(axis));
  const Expr missing = c[1].Cast(kInt64) - Concat(sizes);
  // Dividing toward zero gives the end the odd element, whether it is added or cut.
  const Expr before = missing / 2;
  constexpr int64_t kOpsetWithPadAxes = 18;
  return c.Emit(kPad, {x, Concat({before, missing - before}), {}, c.Ints(axes)}, {}, 1,
                kOpsetWithPadAxes);
}

Exprs DepthToSpaceOrder(Change& c) {
  if (c.StringOr("mode", "DCR") == "DCR") return c.Without({"mode"});
  const Expr x = c[0];
  const int64_t side = c.IntOr("blocksize", 1);
  const Expr channels = x.Size(1) / c.Int(side * side);
  return {x.Reshape({x.Size(0), channels, c.Ints({side, side}), x.Size(2), x.Size(3)})
              .Transpose({0, 1, 4, 2, 5, 3})
              .Reshape({x.Size(0), channels, x.Size(2) * c.Int(side), x.Size(3) * c.Int(side)})};
}

Exprs TriluParts(Change& c) {
  const Expr x = c[0];
  const Expr diagonal = x.Size(-1).Iota() - x.Size(-2).Iota().Unsqueeze({1});
  const Expr k = c[1] ? c[1].Scalar() : c.Int(0);
  return {Where(c.Flag("upper", true) ? diagonal < k : diagonal > k, x.Like(0), x)};
}

}  // namespace

void AddReshapingRules(RuleSet& rules) {
  AddRule(rules, "reshape-allow-zero", ReshapeAllowZero);
  AddRule(rules, "flatten-as-reshape", FlattenAsReshape);
  AddRule(rules, "expand-as-product", ExpandAsProduct);
  AddRule(rules, "squeeze-axes", SqueezeAxes);
  AddRule(rules, "split-sizes", SplitSizes);
  AddRule(rules, "split-count", SplitCount);
  AddRule(rules, "slice-bounds", SliceBounds);
  AddRule(rules, "pad-axes", PadAxes);
  AddRule(rules, "pad-wrap", PadWrap);
  AddRule(rules, "pad-attributes", PadAttributes);
  AddRule(rules, "center-crop-parts", CenterCropParts);
  AddRule(rules, "depth-to-space-order", DepthToSpaceOrder);
  AddRule(rules, "trilu-parts", TriluParts);
}

}  // namespace tenon::onnx::opsets
