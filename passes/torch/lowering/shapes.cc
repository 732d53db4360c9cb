// Operators that read a shape, or rearrange elements.

#include <algorithm>

#include "passes/torch/lowering/checks.h"
#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

Expr Size(Call& c) {
  const Expr x = c[0];
  if (c.size() == 1) return x.has_rank() ? c.List(x.Sizes()) : x.ShapeOf();
  return c[1].integer() ? x.Size(c.Int(1)).Scalar() : x.ShapeOf().Gather(0, c[1]);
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

Expr Flatten(Call& c) {
  const Expr x = c[0];
  const int64_t first = x.AnyAxis(c.Int(1, 0));
  const int64_t last = x.AnyAxis(c.Int(2, -1));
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
  const Expr x = c[0];
  const int64_t axis = x.AnyAxis(c.Int(1));
  if (!c.HasKnownLength(2) || !x.may_be_empty()) return ReplaceAxes(x, axis, axis, c.WholeList(2));
  Exprs sizes = c.Items(2);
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
  const Expr x = c[0];
  if (!c.Has(1) && !x.has_rank()) return x.Op(kSqueeze);
  const Shape axes = c.Has(1) ? c.Ints(1) : Sequential(x.rank());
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
  if (!c.Has(1)) return x.Op(kSqueeze);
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
  const Expr x = c[0];
  const Shape from = c.Ints(1);
  const Shape to = c.Ints(2, std::ssize(from));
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
  if (!c.HasKnownLength(1)) return c[0].Expand(c.WholeList(1).Op(kAbs));
  Exprs sizes;
  for (const Expr& size : c.Items(1))
    sizes.push_back((c.IsAtLeast(size, 0) ? size : size.Op(kAbs)).Single());
  return sizes.empty() ? c[0] : c[0].Expand(Concat(sizes)).KnownRank(std::ssize(sizes));
}

Expr Tile(Call& c) {
  Expr x = c[0];
  Expr repeats = c.WholeList(1);
  const int64_t extra = repeats.static_size(0) - x.rank();
  if (extra < 0) repeats = Concat({x.Ints(Shape(-extra, 1)), repeats});
  x = x.Unsqueeze(Sequential(extra));
  if (x.is_scalar()) return x;
  return x.Op(kTile, {repeats}).KnownRank(x.rank());
}

// op(self, repeats, dim, output_size), or op(repeats, output_size), which repeats positions.
Expr RepeatInterleave(Call& c) {
  const bool has_self = c.size() > 2;
  const Expr x = !has_self  ? c[0].Size(0).Iota().Cast(c[0].element())
                 : c.Has(2) ? c[0]
                            : c[0].Flat();
  const int64_t axis = x.Axis(c.Int(2, 0));
  const Expr repeats = c.As(has_self ? 1 : 0, kInt64);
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
  const Shape axes = c.Ints(2, 2, {0, 1});
  const int64_t turns = (c.Int(1, 1) % 4 + 4) % 4;
  if (turns % 2 == 0) return Flip(c[0], turns == 0 ? Shape() : axes);
  return Flip(c[0], {axes[turns == 1 ? 1 : 0]}).SwapAxes(axes[0], axes[1]);
}

Expr Roll(Call& c) {
  const Exprs shifts = c.IsList(1) ? c.Items(1) : Exprs{c[1]};
  const bool is_flat = c.Ints(2).empty();
  const Shape axes = c.Ints(2, std::ssize(shifts), {0});
  Expr x = is_flat ? c[0].Flat() : c[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr size = x.Size(axes[i]);
    const Expr cut = Remainder(0 - shifts[i], Maximum(size, size.Like(1)));
    x = Concat({x.Slice(axes[i], cut, x.Ints({kToTheEnd})), x.Slice(axes[i], x.Ints({0}), cut)},
               x.AnyAxis(axes[i]))
            .Known(x.type());
  }
  return is_flat ? x.Reshape(c[0].ShapeOf()) : x;
}

// diff(x, n, dim, prepend, append)
Expr Diff(Call& c) {
  const int64_t order = c.Int(1, 1);
  Require(order >= 0 && order <= 1024, "its order is not between 0 and 1024");
  if (order == 0) return c[0];
  const ElementType type = c.Promoted({0, 3, 4});
  const int64_t axis = c[0].AnyAxis(c.Int(2, -1));
  Exprs parts;
  for (const size_t i : {3, 0, 4}) {
    if (c.Has(i)) parts.push_back(c.As(i, type));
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
  const Expr x = c[0];
  const Expr r = x.Ints({c.Int(1)});
  const Expr channels = x.Size(-3);
  const Expr h = x.Size(-2);
  const Expr w = x.Size(-1);
  if (c.name() == "pixel_unshuffle") {
    return Regroup(x, {channels, h / r, r, w / r, r}, {0, 2, 4, 1, 3},
                   {channels * r * r, h / r, w / r});
  }
  if (x.rank() == 4 && x.element() == kFloat32) {
    return x.Op(kDepthToSpace, {}, {{"blocksize", c.Int(1)}, {"mode", "CRD"}});
  }
  const Expr fewer = channels / (r * r);
  return Regroup(x, {fewer, r, r, h, w}, {0, 3, 1, 4, 2}, {fewer, h * r, w * r});
}

Expr Triangle(Call& c) {
  const Expr x = c[0];
  const bool is_upper = c.name() == "triu";
  const Expr k = c.As(1, kInt64, 0);
  if (x.opset() >= 14 && (x.element() == kFloat32 || x.element() == kInt64)) {
    return x.Op(kTrilu, {k}, {{"upper", is_upper ? 1 : 0}});
  }
  const Expr diagonal = x.Size(-1).Iota() - x.Size(-2).Iota().Unsqueeze({1});
  return Where(is_upper ? LessOrEqual(k, diagonal) : LessOrEqual(diagonal, k), x, x.Like(0));
}

Expr Unfold(Call& c) {
  const Expr x = c[0];
  if (x.is_scalar()) return x.Single().Slice(0, x.Ints({0}), c[2]);
  const int64_t axis = x.Axis(c.Int(1));
  const Expr starts = ((x.Size(axis) - c[2]) / c[3] + 1).Iota() * c[3];
  Shape order = Sequential(x.rank() + 1);
  std::rotate(order.begin() + axis + 1, order.begin() + axis + 2, order.end());
  return x.Gather(axis, starts.Unsqueeze({1}) + c[2].Iota()).Transpose(order);
}

}  // namespace

void AddShapes(Lowerings& table) {
  table.Add("size prim::shape", "T.", Size);
  table.Add("_shape_as_tensor", "T", [](Call& c) { return c[0].ShapeOf(); });
  table.Add("dim", "T", [](Call& c) {
    return c[0].has_rank() ? c[0].Ints({c[0].rank()}) : c[0].ShapeOf().Op(kSize);
  });
  table.Add("numel", "T", [](Call& c) {
    return c[0].has_rank() ? c[0].Count(Sequential(c[0].rank())) : c[0].Op(kSize);
  });
  table.Add("contiguous clone detach alias lift_fresh prim::data cpu cuda resolve_conj resolve_neg",
            "T.", [](Call& c) { return c[0]; });

  table.Add("view reshape _unsafe_view", "T.", [](Call& c) {
    Require(c.IsList(1), "viewing a tensor as another dtype is not supported");
    return c[0].Reshape(c.WholeList(1));
  });
  table.Add("view_as reshape_as", "TT", [](Call& c) {
    if (SameShape(c[0].type(), c[1].type())) return c[0];
    return c[0].Reshape(c[1].ShapeOf()).Known(c[1].type().WithElementType(c[0].element()));
  });
  table.Add("flatten ravel", "T..", Flatten);
  table.Add("unflatten", "T...", Unflatten);
  table.Add("squeeze", "T.", Squeeze);
  table.Add("unsqueeze", "T.", [](Call& c) { return c[0].Unsqueeze({c[0].AnyAxis(c.Int(1), 1)}); });

  table.Add("permute", "T.", [](Call& c) {
    const Shape order = Permutation(c[0], c.Ints(1));
    if (order == Sequential(std::ssize(order))) return c[0];
    return c[0].Transpose(order).KnownRank(std::ssize(order));
  });
  table.Add("transpose", "T..", [](Call& c) { return c[0].SwapAxes(c.Int(1), c.Int(2)); });
  table.Add("t numpy_T", "T", [](Call& c) { return c[0].Op(kTranspose); });
  table.Add("mT mH", "T", [](Call& c) { return c[0].SwapAxes(-2, -1); });
  table.Add("movedim", "T..", MoveAxes);

  table.Add("expand broadcast_to", "T..", Expand);
  table.Add("expand_as", "TT", [](Call& c) {
    return c[0].Expand(c[1].ShapeOf()).Known(c[1].type().WithElementType(c[0].element()));
  });
  table.Add("repeat tile", "T.", Tile);
  table.Add("repeat_interleave", "TT..", RepeatInterleave);
  table.Add("flip", "T.", [](Call& c) { return Flip(c[0], c.Ints(1)); });
  table.Add("fliplr flipud", "T",
            [](Call& c) { return Flip(c[0], {c.name() == "fliplr" ? 1 : 0}); });
  table.Add("rot90", "T..", QuarterTurns);
  table.Add("roll", "T..", Roll);
  table.Add("diff", "T..TT", Diff);
  table.Add("pixel_shuffle pixel_unshuffle", "T.", PixelShuffle);
  table.Add("channel_shuffle", "T.", [](Call& c) {
    Require(c[1].integer().value_or(1) > 0, "it has no groups");
    const Expr groups = c[1].Single();
    const Expr split = ReplaceAxes(c[0], 1, 1, Concat({groups, c[0].Size(1) / groups}));
    return split.SwapAxes(1, 2).Reshape(c[0].Sizes());
  });
  table.Add("tril triu", "T.", Triangle);
  table.Add("unfold", "T...", Unfold);
}

}  // namespace tenon::torch
