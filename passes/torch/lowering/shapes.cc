// Operators that read a shape, or rearrange elements.

#include <algorithm>

#include "passes/torch/lowering/checks.h"
#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

Expr Size(Call& c) {
  const Expr x = c["self"];
  if (!c.Takes("dim")) return x.has_rank() ? c.List(x.Sizes()) : x.ShapeOf();
  return c["dim"].integer() ? x.Size(c.Int("dim")).Scalar() : x.ShapeOf().Gather(0, c["dim"]);
}

// The sizes of the axes in [first, last), where the rank may be unknown.
Expr SizesOf(const Expr& x, int64_t first, int64_t last) {
  if (!x.has_rank()) return x.ShapeOf().Slice(0, first, last);
  const Exprs sizes = x.Sizes();
  last = std::min(last, x.rank());
  return first >= last ? Expr() : Concat({sizes.begin() + first, sizes.begin() + last});
}

// Puts `sizes` in the place of the axes from `first` to `last`.
Expr ReplaceAxes(const Expr& x, int64_t first, int64_t last, const Expr& sizes) {
  Exprs parts = {SizesOf(x, 0, first), sizes,
                 last == -1 ? Expr() : SizesOf(x, last + 1, kToTheEnd)};
  Exprs flat;
  for (const Expr& part : parts) {
    const Node* concat = part ? part.value()->ProducedBy(kConcat) : nullptr;
    if (part && concat == nullptr) flat.push_back(part);
    for (size_t i = 0; concat != nullptr && i < concat->num_inputs(); ++i) {
      flat.emplace_back(x.builder(), concat->input(i));
    }
  }
  return x.Reshape(flat);
}

Expr Flatten(const Expr& x, int64_t start_dim, int64_t end_dim) {
  const int64_t first = x.AnyAxis(start_dim);
  const int64_t last = x.AnyAxis(end_dim);
  const bool to_the_end = last == -1 || (x.has_rank() && last == x.rank() - 1);
  if (x.has_rank() && x.rank() == 0) return x.Single();
  if (first == last) return x;
  if (first == 0 && to_the_end) return x.Reshape(x.Ints({-1}));
  if (first == 1 && to_the_end) return x.Op(kFlatten, {}, {{"axis", 1}});
  if (!x.has_rank()) return ReplaceAxes(x, first, last, x.Ints({-1}));
  Require(first < last, "its first axis comes after its last");
  return ReplaceAxes(x, first, last, x.Count(Sequential(last - first + 1, first)));
}

// A -1 is worked out from that axis alone, as another may be empty.
Expr Unflatten(Call& c) {
  const Expr x = c["self"];
  const int64_t axis = x.AnyAxis(c.Int("dim"));
  if (!c.HasKnownLength("sizes") || !x.may_be_empty())
    return ReplaceAxes(x, axis, axis, c.WholeList("sizes"));
  Exprs sizes = c.Items("sizes");
  Expr rest = x.Size(axis);
  for (Expr& size : sizes) {
    size = size.Single();
    if (size.integer() != -1) rest = rest / size;
  }
  std::ranges::replace_if(sizes, [](const Expr& size) { return size.integer() == -1; }, rest);
  return ReplaceAxes(x, axis, axis, Concat(sizes));
}

// Only axes of size 1 go. Where a size is unknown, the traced rank tells what became of it.
Expr Squeeze(Call& c) {
  const Expr x = c["self"];
  if (!c.Has("dim") && !x.has_rank()) return x.Op(kSqueeze);
  const Shape axes = c.Has("dim") ? c.Ints("dim") : Sequential(x.rank());
  if (x.has_rank() && x.rank() == 0) return x;
  Shape ones;
  Shape unsure;
  for (const int64_t axis : axes) {
    if (!ProvablyDifferent(x.dim(axis), 1))
      (x.dim(axis) == 1 ? ones : unsure).push_back(x.AnyAxis(axis));
  }
  if (unsure.empty()) return x.Squeeze(ones);
  if (x.has_rank() && c.output_type().has_rank()) {
    const int64_t gone = x.rank() - c.output_type().rank() - std::ssize(ones);
    if (gone == 0) {
      const Expr sizes = x.ShapeOf().Gather(0, x.Ints(unsure));
      return Checked(c, x.Squeeze(ones), Not(Equal(sizes, sizes.Like(1))),
                     "squeeze meets an axis of size 1 that the trace kept");
    }
    ones.insert(ones.end(), unsure.begin(), unsure.end());
    if (gone == std::ssize(unsure)) return x.Squeeze(ones);
  }
  if (!c.Has("dim")) return x.Op(kSqueeze);
  Require(axes.size() == 1, "the sizes of its axes must be known before run time");
  const Expr shape = x.ShapeOf();
  const Expr rank = shape.Size(0);
  const Expr is_it = Equal(rank.Iota(), Remainder(x.Ints(axes), rank));
  return x.Reshape(shape.Op(kCompress, {Not(is_it & Equal(shape, shape.Like(1)))}));
}

Shape Permutation(const Expr& x, Shape axes) {
  const int64_t rank = std::ssize(axes);
  for (int64_t& axis : axes) axis = NormalizeAxis(axis, rank).value_or(-1);
  Require(
      std::ranges::is_permutation(axes, Sequential(rank)) && (!x.has_rank() || x.rank() == rank),
      "its axes are no permutation");
  return axes;
}

Expr MoveAxes(Call& c) {
  const Expr x = c["self"];
  const Shape from = c.Ints("source");
  const Shape to = c.Ints("destination", std::ssize(from));
  Shape order(x.rank(), -1);
  Shape rest = Sequential(x.rank());
  for (size_t i = 0; i < from.size() && x.rank() > 0; ++i) {
    order[x.Axis(to[i])] = x.Axis(from[i]);
    std::erase(rest, x.Axis(from[i]));
  }
  for (size_t next = 0; int64_t& axis : order) {
    if (axis < 0 && next < rest.size()) axis = rest[next++];
  }
  return x.Transpose(Permutation(x, order));
}

// -1 keeps a size, as 1 does in ONNX.
Expr Expand(Call& c) {
  if (!c.HasKnownLength("size")) return c["self"].Expand(c.WholeList("size").Op(kAbs));
  Exprs sizes;
  for (const Expr& size : c.Items("size"))
    sizes.push_back((c.IsAtLeast(size, 0) ? size : size.Op(kAbs)).Single());
  return sizes.empty() ? c["self"] : c["self"].Expand(Concat(sizes)).KnownRank(std::ssize(sizes));
}

Expr Tile(Call& c) {
  Expr x = c["self"];
  Expr repeats = c.WholeList("repeats|dims");
  const int64_t extra = repeats.static_size(0) - x.rank();
  if (extra < 0) repeats = Concat({x.Ints(Shape(-extra, 1)), repeats});
  x = x.Unsqueeze(Sequential(extra));
  if (x.is_scalar()) return x;
  return x.Op(kTile, {repeats}).KnownRank(x.rank());
}

// The overload that has only `repeats` repeats positions.
Expr RepeatInterleave(Call& c) {
  const bool has_self = c.Takes("dim");
  const Expr x = !has_self      ? c["repeats"].Size(0).Iota().Cast(c["repeats"].element())
                 : c.Has("dim") ? c["self"]
                                : c["self"].Flat();
  const int64_t axis = x.Axis(c.Int("dim", 0));
  const Expr repeats = c.As("repeats", kInt64);
  if (repeats.type().num_elements() == 1) {
    const Expr places = (x.Size(axis) * repeats.Single()).Iota();
    return x.Gather(axis, places / Maximum(repeats.Scalar(), repeats.Like(1)));
  }
  // The source of place i is the number of runs that end at or before i.
  const Expr runs = repeats.Expand(x.Size(axis));
  const Expr ends = runs.Op(kCumSum, {repeats.Like(0)});
  const Expr places = runs.Reduce(kReduceSum, {}, false).Iota().Unsqueeze({1});
  return x.Gather(axis, LessOrEqual(ends, places).Cast(kInt64).Reduce(kReduceSum, {1}, false));
}

Expr Flip(Expr x, const Shape& axes) {
  if (x.is_scalar()) return x;
  for (const int64_t axis : axes) x = x.Slice(axis, -1, -kToTheEnd, -1);
  return x;
}

Expr QuarterTurns(Call& c) {
  const Shape axes = c.Ints("dims", 2);
  const int64_t turns = (c.Int("k") % 4 + 4) % 4;
  if (turns % 2 == 0) return Flip(c["self"], turns == 0 ? Shape() : axes);
  return Flip(c["self"], {axes[turns == 1 ? 1 : 0]}).SwapAxes(axes[0], axes[1]);
}

Expr Roll(Call& c) {
  const Exprs shifts = c.IsList("shifts") ? c.Items("shifts") : Exprs{c["shifts"]};
  const bool is_flat = c.Ints("dims").empty();
  const Shape axes = c.Ints("dims", std::ssize(shifts), {0});
  Expr x = is_flat ? c["self"].Flat() : c["self"];
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr size = x.Size(axes[i]);
    const Expr cut = Remainder(0 - shifts[i], Maximum(size, size.Like(1)));
    x = Concat({x.Slice(axes[i], cut, x.Ints({kToTheEnd})), x.Slice(axes[i], x.Ints({0}), cut)},
               x.AnyAxis(axes[i]))
            .Known(x.type());
  }
  return is_flat ? x.Reshape(c["self"].ShapeOf()) : x;
}

Expr Diff(Call& c) {
  const int64_t order = c.Int("n");
  Require(order >= 0 && order <= 1024, "its order is not between 0 and 1024");
  if (order == 0) return c["self"];
  const ElementType type = c.Promoted({"self", "prepend", "append"});
  const int64_t axis = c["self"].AnyAxis(c.Int("dim"));
  Exprs parts;
  for (const Arg part : {"prepend", "self", "append"}) {
    if (c.Has(part)) parts.push_back(c.As(part, type));
  }
  Expr x = Concat(parts, axis);
  for (int64_t i = 0; i < order; ++i) {
    const Expr later = x.Slice(axis, 1, kToTheEnd);
    const Expr earlier = x.Slice(axis, 0, -1);
    x = x.is_bool() ? later.Op(kXor, {earlier}) : later - earlier;
  }
  return x;
}

// Splits the last three axes into `split`, permutes those, and joins them into `joined`.
Expr Regroup(const Expr& x, const Exprs& split, const Shape& order, const Exprs& joined) {
  const int64_t lead = x.Axis(-3);
  Shape permutation = Sequential(lead);
  for (const int64_t axis : order) permutation.push_back(lead + axis);
  const Expr moved = ReplaceAxes(x, lead, -1, Concat(split)).Transpose(permutation);
  return ReplaceAxes(moved, lead, -1, Concat(joined));
}

Expr PixelShuffle(Call& c) {
  const Expr x = c["self"];
  const Expr r = x.Ints({c.Int("upscale_factor|downscale_factor")});
  const Expr channels = x.Size(-3);
  const Expr h = x.Size(-2);
  const Expr w = x.Size(-1);
  if (c.name() == "pixel_unshuffle") {
    return Regroup(x, {channels, h / r, r, w / r, r}, {0, 2, 4, 1, 3},
                   {channels * r * r, h / r, w / r});
  }
  if (x.rank() == 4 && x.element() == kFloat32) {
    return x.Op(kDepthToSpace, {},
                {{"blocksize", c.Int("upscale_factor|downscale_factor")}, {"mode", "CRD"}});
  }
  const Expr fewer = channels / (r * r);
  return Regroup(x, {fewer, r, r, h, w}, {0, 3, 1, 4, 2}, {fewer, h * r, w * r});
}

Expr Triangle(Call& c) {
  const Expr x = c["self"];
  const bool is_upper = c.name() == "triu";
  const Expr k = c.As("diagonal", kInt64);
  if (x.opset() >= 14 && (x.element() == kFloat32 || x.element() == kInt64)) {
    return x.Op(kTrilu, {k}, {{"upper", is_upper ? 1 : 0}});
  }
  const Expr diagonal = x.Size(-1).Iota() - x.Size(-2).Iota().Unsqueeze({1});
  return Where(is_upper ? LessOrEqual(k, diagonal) : LessOrEqual(diagonal, k), x, x.Like(0));
}

Expr Unfold(Call& c) {
  const Expr x = c["self"];
  if (x.is_scalar()) return x.Single().Slice(0, x.Ints({0}), c["size"]);
  const int64_t axis = x.Axis(c.Int("dimension"));
  const Expr starts = ((x.Size(axis) - c["size"]) / c["step"] + 1).Iota() * c["step"];
  Shape order = Sequential(x.rank() + 1);
  std::rotate(order.begin() + axis + 1, order.begin() + axis + 2, order.end());
  return x.Gather(axis, starts.Unsqueeze({1}) + c["size"].Iota()).Transpose(order);
}

}  // namespace

void AddShapes(Lowerings& table) {
  table.Add("size prim::shape", Size);
  table.Add("_shape_as_tensor", [](Call& c) { return c["self"].ShapeOf(); });
  table.Add("dim", [](Call& c) {
    return c["self"].has_rank() ? c["self"].Ints({c["self"].rank()})
                                : c["self"].ShapeOf().Op(kSize);
  });
  table.Add("numel", [](Call& c) {
    return c["self"].has_rank() ? c["self"].Count(Sequential(c["self"].rank()))
                                : c["self"].Op(kSize);
  });
  table.Add("contiguous clone detach alias lift_fresh prim::data cpu cuda resolve_conj resolve_neg",
            [](Call& c) { return c["self"]; });

  table.Add("view reshape _unsafe_view", [](Call& c) {
    Require(c.IsList("size|shape"), "viewing a tensor as another dtype is not supported");
    return c["self"].Reshape(c.WholeList("size|shape"));
  });
  table.Add("view_as reshape_as", [](Call& c) {
    if (SameShape(c["self"].type(), c["other"].type())) return c["self"];
    return c["self"]
        .Reshape(c["other"].ShapeOf())
        .Known(c["other"].type().WithElementType(c["self"].element()));
  });
  table.Add("flatten",
            [](Call& c) { return Flatten(c["self"], c.Int("start_dim"), c.Int("end_dim")); });
  table.Add("ravel", [](Call& c) { return Flatten(c["self"], 0, -1); });
  table.Add("unflatten", Unflatten);
  table.Add("squeeze", Squeeze);
  table.Add("unsqueeze",
            [](Call& c) { return c["self"].Unsqueeze({c["self"].AnyAxis(c.Int("dim"), 1)}); });

  table.Add("permute", [](Call& c) {
    const Shape order = Permutation(c["self"], c.Ints("dims"));
    if (order == Sequential(std::ssize(order))) return c["self"];
    return c["self"].Transpose(order).KnownRank(std::ssize(order));
  });
  table.Add("transpose", [](Call& c) { return c["self"].SwapAxes(c.Int("dim0"), c.Int("dim1")); });
  table.Add("t numpy_T matrix_H", [](Call& c) { return c["self"].Op(kTranspose); });
  table.Add("mT mH", [](Call& c) { return c["self"].SwapAxes(-2, -1); });
  table.Add("movedim", MoveAxes);

  table.Add("expand broadcast_to", Expand);
  table.Add("expand_as", [](Call& c) {
    return c["self"]
        .Expand(c["other"].ShapeOf())
        .Known(c["other"].type().WithElementType(c["self"].element()));
  });
  table.Add("repeat tile", Tile);
  table.Add("repeat_interleave", RepeatInterleave);
  table.Add("flip", [](Call& c) { return Flip(c["self"], c.Ints("dims")); });
  table.Add("fliplr flipud",
            [](Call& c) { return Flip(c["self"], {c.name() == "fliplr" ? 1 : 0}); });
  table.Add("rot90", QuarterTurns);
  table.Add("roll", Roll);
  table.Add("diff", Diff);
  table.Add("pixel_shuffle pixel_unshuffle", PixelShuffle);
  table.Add("channel_shuffle", [](Call& c) {
    Require(c["groups"].integer().value_or(1) > 0, "it has no groups");
    const Expr groups = c["groups"].Single();
    const Expr split = ReplaceAxes(c["self"], 1, 1, Concat({groups, c["self"].Size(1) / groups}));
    return split.SwapAxes(1, 2).Reshape(c["self"].Sizes());
  });
  table.Add("tril triu", Triangle);
  table.Add("unfold", Unfold);
}

}  // namespace tenon::torch
