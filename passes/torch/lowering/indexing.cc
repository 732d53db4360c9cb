#include <algorithm>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

Expr Bound(Call& c, size_t i, int64_t fallback) {
  return c.Has(i) ? c.As(i, kInt64) : c.Constant(Tensor::Scalar(fallback));
}

Expr Slice(Call& c) {
  if (!c.IsList(0))
    return c[0].Slice(c.Int(1, 0), Bound(c, 2, 0), Bound(c, 3, kToTheEnd), Bound(c, 4, 1));
  const Expr list = c.WholeList(0);
  Require(list.type().is_tensor(), "ONNX cannot slice a list of tensors of unknown length");
  const bool is_forward = c.Int(3, 1) > 0;
  return list.Slice(0, Bound(c, 1, is_forward ? 0 : -1),
                    Bound(c, 2, is_forward ? kToTheEnd : -kToTheEnd), Bound(c, 3, 1));
}

Expr FromFront(Call& c, const Expr& index, const Expr& size) {
  if (c.IsAtLeast(index, 0)) return index;
  return Where(Less(index, index.Like(0)), index + size.Scalar(), index);
}

// Spreads a vector of positions along `axis` over the shape of `like`.
Expr Spread(const Expr& positions, const Expr& like, int64_t axis) {
  return positions.Trailing(like.rank() - 1 - like.Axis(axis)).Expand(like.ShapeOf());
}

Expr ScatterAlong(const Expr& x, int64_t axis, const Expr& indices, const Expr& updates,
                  std::string_view reduction = "") {
  if (indices.is_empty()) return x;
  if (x.is_scalar()) return ScatterAlong(x.Single(), 0, indices, updates, reduction).Scalar();
  const int64_t needed = reduction.empty() ? 0 : reduction == "add" || reduction == "mul" ? 16 : 18;
  if (x.opset() < needed) Refuse(absl::StrCat("it needs opset ", needed));
  const auto scatter = [&](const Expr& into, const Expr& from, std::string_view how) {
    return into.Op(kScatterElements, {indices.AtLeastVector(), from.AtLeastVector()},
                   {{"axis", x.AnyAxis(axis)}, {"reduction", how.empty() ? Attribute() : how}});
  };
  if (reduction.empty()) return scatter(x, updates, "");
  const bool is_order = reduction == "max" || reduction == "min";
  if (x.is_bool() && is_order) return scatter(x, updates, reduction == "max" ? "add" : "mul");
  const Expr reduced = scatter(x.Widened(), updates.Widened(), reduction);
  if (!is_order || !x.is_float()) return reduced.Cast(x.element());
  // A runtime's maximum may pass over a NaN, and a sum does not.
  const Expr witness = scatter(Abs(x.Widened()), Abs(updates.Widened()), "add");
  return Where(IsNaN(witness), witness, reduced).Cast(x.element());
}

// x[start : start + size of part] = part
Expr Overwrite(const Expr& x, int64_t axis, const Expr& start, const Expr& part) {
  Exprs pieces = {part};
  if (start.integer() != 0) pieces.insert(pieces.begin(), x.Slice(axis, x.Ints({0}), start));
  const Expr head = pieces.size() > 1 ? pieces[0].Size(axis) : x.Ints({0});
  pieces.push_back(x.Slice(axis, head + part.Size(axis), x.Ints({kToTheEnd})));
  std::erase_if(pieces, [&](const Expr& piece) {
    return piece.value() != part.value() && piece.dim(axis) == 0;
  });
  return Concat(pieces, x.AnyAxis(axis)).Known(x.type());
}

Expr SliceScatter(Call& c) {
  const Expr x = c[0];
  const Expr part = c.As(1, x.element());
  const int64_t axis = c.Int(2, 0);
  const Expr start = Bound(c, 3, 0);
  const Expr end = Bound(c, 4, kToTheEnd);
  if (Bound(c, 5, 1).integer() != 1) {
    return ScatterAlong(x, axis, Spread(x.Size(axis).Iota().Slice(0, start, end, c[5]), part, axis),
                        part);
  }
  return start.integer() == 0 && end.integer() == kToTheEnd ? part
                                                            : Overwrite(x, axis, start, part);
}

// `value`, broadcast to the shape of `like`. It may have more axes, of size 1.
Expr BroadcastLike(Expr value, const Expr& like) {
  if (SameShape(value.type(), like.type())) return value;
  if (value.number()) return value.Scalar().Fill(like.ShapeOf()).Known(like.type());
  if (value.has_rank() && like.has_rank())
    value = value.Squeeze(Sequential(value.rank() - like.rank()));
  return value.Expand(like.ShapeOf()).Known(like.type());
}

Exprs NonZeroByAxis(const Expr& mask) {
  if (mask.is_scalar()) return NonZeroByAxis(mask.Single());
  const Expr all = mask.Op(kNonZero);
  Exprs indices;
  for (int64_t axis = 0; axis < mask.rank(); ++axis) indices.push_back(all.Select(0, axis));
  return indices;
}

bool IsMask(const Expr& index) { return index.is_bool() || index.element() == kUInt8; }

// x[:, i, :, j], with masks turned into positions.
class AdvancedIndex {
 public:
  AdvancedIndex(const Expr& x, const Exprs& given) : x_(x) {
    int64_t axis = 0;
    for (const Expr& index : given) {
      if (!index) ++axis;
      if (!index) continue;
      Require(!IsMask(index) || index.rank() > 0, "a mask of rank 0 is not supported");
      for (const Expr& positions :
           IsMask(index) ? NonZeroByAxis(index.Cast(kBool)) : Exprs{index}) {
        axes_.push_back(x.Axis(axis++));
        indices_.push_back(positions.Cast(kInt64));
      }
    }
    Require(!axes_.empty(), "it has no index");
  }

  Expr Read() const {
    if (axes_.size() == 1) return x_.Gather(axes_[0], indices_[0]);
    const Expr points = Points();
    return x_.Transpose(IndexedFirst()).Op(kGatherND, {points}).Transpose(ResultOrder(points));
  }

  Expr Write(const Expr& values, bool accumulates) const {
    Require(!accumulates || x_.opset() >= 16, "it needs opset 16");
    const Expr points = Points();
    const Shape order = ResultOrder(points);
    const Expr front = x_.Transpose(IndexedFirst());
    Exprs sizes = points.Sizes();
    sizes.pop_back();
    for (int64_t axis = std::ssize(axes_); axis < x_.rank(); ++axis)
      sizes.push_back(front.Size(axis));
    const int64_t missing = std::ssize(sizes) - values.rank();
    Expr updates = values.Squeeze(Sequential(-missing))
                       .Unsqueeze(Sequential(missing))
                       .Transpose(Inverse(order));
    if (!sizes.empty()) updates = updates.Expand(Concat(sizes));
    const Expr written = accumulates ? front.Widened().Op(kScatterND, {points, updates.Widened()},
                                                          {{"reduction", "add"}})
                                     : front.Op(kScatterND, {points, updates});
    return written.Cast(x_.element()).Transpose(Inverse(IndexedFirst()));
  }

 private:
  // The indices, broadcast against each other and stacked along a last axis.
  Expr Points() const {
    Expr widest = indices_[0];
    for (size_t i = 1; i < indices_.size(); ++i) widest = widest + indices_[i];
    Exprs columns;
    for (const Expr& index : indices_) columns.push_back(BroadcastLike(index, widest).Trailing(1));
    return Concat(columns, widest.rank());
  }

  Shape IndexedFirst() const {
    Shape order = axes_;
    for (int64_t axis = 0; axis < x_.rank(); ++axis) {
      if (std::ranges::count(axes_, axis) == 0) order.push_back(axis);
    }
    return order;
  }

  // The indices' axes stay in front, unless the indexed axes are neighbours: then they replace
  // them.
  Shape ResultOrder(const Expr& points) const {
    const int64_t index_rank = points.rank() - 1;
    Shape order = Sequential(index_rank + x_.rank() - std::ssize(axes_));
    if (axes_.back() - axes_.front() + 1 == std::ssize(axes_)) {
      std::rotate(order.begin(), order.begin() + index_rank,
                  order.begin() + index_rank + axes_.front());
    }
    return order;
  }

  Expr x_;
  Shape axes_;
  Exprs indices_;
};

Expr IndexPut(Call& c) {
  const Expr x = c[0];
  const Exprs indices = c.Items(1);
  const Expr values = c.As(2, x.element());
  if (indices.size() == 1 && indices[0] && IsMask(indices[0]) &&
      values.type().num_elements() == 1) {
    const Expr mask = indices[0].Cast(kBool);
    const Expr value = values.Scalar();
    const Expr written = !c.Bool(3) ? value : x.is_bool() ? x | value : x + value;
    return Where(mask.Trailing(x.rank() - mask.rank()), written, x);
  }
  return AdvancedIndex(x, indices).Write(values, c.Bool(3));
}

// The source may be larger than the index.
Expr Scatter(Call& c, std::string_view reduction) {
  const Expr x = c[0];
  const Expr indices = c.As(2, kInt64).AtLeastVector();
  if (indices.is_empty()) return x;
  Expr source = c.As(3, x.element());
  if (source.has_rank() && source.rank() == 0) {
    source = source.Fill(indices.ShapeOf());
  } else if (!SameShape(source.type(), indices.type())) {
    source = source.Op(kSlice, {x.Ints(Shape(indices.rank(), 0)), indices.ShapeOf()});
  }
  return ScatterAlong(x, c.Int(1), indices, source, reduction);
}

std::string_view ReductionNamed(std::string_view name) {
  if (name == "sum" || name == "add") return "add";
  if (name == "prod" || name == "multiply") return "mul";
  if (name == "amax" || name == "amin") return name.substr(1);
  if (!name.empty()) Refuse(absl::StrCat("the reduction '", name, "' is not supported"));
  return "";
}

Expr Positions(Call& c, size_t i) { return c.As(i, kInt64).Flat(); }

Expr GatherAlong(Call& c) {
  const Expr x = c[0].AtLeastVector();
  const Expr indices = c[2];
  if (indices.is_empty()) return x.Like(0).Fill(indices.ShapeOf());
  const Expr picked =
      x.Op(kGatherElements, {indices.AtLeastVector()}, {{"axis", x.AnyAxis(c.Int(1))}});
  return indices.is_scalar() ? picked.Scalar() : picked;
}

Expr IndexAddOrCopy(Call& c) {
  const bool adds = c.name() == "index_add";
  if (adds) c.ComputeInFloat32();
  const Expr given = c[3].AtLeastVector();
  const Expr alpha = c.As(4, given.element(), 1);
  const Expr source = given.is_bool() ? given & alpha : given * alpha;
  return ScatterAlong(c[0], c.Int(1), Spread(Positions(c, 2), source, c.Int(1)), source,
                      adds ? "add" : "");
}

// The tensor and the mask broadcast against each other.
Expr MaskedScatter(Call& c) {
  const Expr x = c[0].Expand(c[1].ShapeOf());
  const Expr points =
      c.As(1, kBool).Expand(x.ShapeOf()).AtLeastVector().Op(kNonZero).Transpose({1, 0});
  const Expr source = c[2].Flat().Slice(0, points.Ints({0}), points.Size(0));
  const Expr written = x.AtLeastVector().Op(kScatterND, {points, source});
  return x.is_scalar() ? written.Scalar() : written;
}

Expr Diagonal(const Expr& x, int64_t offset, int64_t first, int64_t second) {
  Require(x.Axis(first) != x.Axis(second) && offset > -kToTheEnd,
          "its axes or its offset do not fit");
  const Expr row = x.Ints({std::max<int64_t>(-offset, 0)});
  const Expr column = x.Ints({std::max<int64_t>(offset, 0)});
  const Expr steps = Minimum(x.Size(first) - row, x.Size(second) - column).Iota();
  Shape order = Sequential(x.rank());
  std::erase(order, x.Axis(first));
  std::erase(order, x.Axis(second));
  Exprs indices(order.size());
  order.insert(order.end(), {x.Axis(first), x.Axis(second)});
  indices.insert(indices.end(), {steps + row, steps + column});
  return AdvancedIndex(x.Transpose(order), indices).Read();
}

// Puts the last axis on the diagonal of a matrix.
Expr EmbedDiagonal(const Expr& x) {
  const Expr steps = x.Size(-1).Iota();
  return Where(Equal(steps.Unsqueeze({1}), steps), x.Trailing(1), x.Like(0));
}

// The other axes broadcast, and the indices wrap around.
Expr TakeAlong(Call& c) {
  if (!c.Has(2)) return c[0].Flat().Gather(0, c[1].Flat());
  const int64_t axis = c[0].Axis(c.Int(2));
  const auto widened = [&](const Expr& x, const Expr& other) {
    Exprs sizes = other.Sizes();
    Require(other.rank() == x.rank() && x.rank() > 0, "its operands differ in rank");
    sizes[axis] = x.Ints({1});
    return x.Expand(Concat(sizes));
  };
  const Expr size = c[0].Size(axis).Scalar();
  const Expr places = Remainder(c[1], Maximum(size, size.Like(1)));
  return widened(c[0], places).Op(kGatherElements, {widened(places, c[0])}, {{"axis", axis}});
}

}  // namespace

void AddIndexing(Lowerings& table) {
  table.Add("slice", "T....", Slice);
  table.Add("select", "T..", [](Call& c) { return c[0].Gather(c.Int(1), c[2]); });
  table.Add("narrow", "T.T.", [](Call& c) {
    const Expr start = FromFront(c, c.As(2, kInt64), c[0].Size(c.Int(1)));
    return c[0].Slice(c.Int(1), start, start + c[3]);
  });
  table.Add("index", "T.", [](Call& c) { return AdvancedIndex(c[0], c.Items(1)).Read(); });
  table.Add("index_select", "T.T", [](Call& c) {
    return c[0].is_scalar() ? c[0] : c[0].Gather(c.Int(1), Positions(c, 2));
  });
  table.Add("embedding", "TT...", [](Call& c) { return c[0].Gather(0, c[1]); });
  table.Add("gather", "T.T.", GatherAlong);
  table.Add("take_along_dim", "TT.", TakeAlong);
  table.Add("diagonal", "T...",
            [](Call& c) { return Diagonal(c[0], c.Int(1, 0), c.Int(2, 0), c.Int(3, 1)); });
  table.Add("trace", "T", [](Call& c) {
    return Diagonal(c[0].is_float() ? c[0] : c.As(0, kInt64), 0, 0, 1)
        .Reduce(kReduceSum, {}, false);
  });
  table.Add("diag diag_embed", "T...", [](Call& c) {
    if (c.name() == "diag" && c[0].rank() == 2) return Diagonal(c[0], c.Int(1, 0), 0, 1);
    Require(c.Int(1, 0) == 0 && c.Int(2, -2) == -2 && c.Int(3, -1) == -1,
            "only the main diagonal of the last axes is supported");
    return EmbedDiagonal(c[0]);
  });
  table.Add("isin", "TT..", [](Call& c) {
    const ElementType type = c.Promoted({0, 1});
    const Expr hits = Equal(c.As(0, type).Unsqueeze({-1}), c.As(1, type).Flat()).Cast(kInt64);
    const Expr is_absent = Equal(hits.Reduce(kReduceSum, {-1}, false), hits.Like(0));
    return c.Bool(3) ? is_absent : Not(is_absent);
  });
  table.Add("take", "TT", [](Call& c) { return c[0].Flat().Gather(0, c[1]); });
  table.Add("masked_select", "TT", [](Call& c) {
    const Expr x = c[0].Expand(c[1].ShapeOf());
    return x.Flat().Op(kCompress, {c.As(1, kBool).Expand(x.ShapeOf()).Flat()}, {{"axis", 0}});
  });
  table.Add("nonzero", "T", [](Call& c) {
    const Expr places = c.As(0, kBool).AtLeastVector().Op(kNonZero).Transpose({1, 0});
    return c[0].is_scalar() ? places.Slice(1, 0, 0) : places;
  });
  table.Add("where nonzero_numpy", "TTT", [](Call& c) {
    if (c.size() == 1) return c.List(NonZeroByAxis(c.As(0, kBool)));
    const ElementType type = c.ResultType({1, 2});
    return Where(c.As(0, kBool), c.As(1, type), c.As(2, type));
  });
  table.Add("one_hot", "T.", [](Call& c) {
    const bool is_given = c.Has(1) && c[1].integer() != -1;
    const Expr classes =
        is_given ? c[1] : c[0].Cast(kFloat64).Reduce(kReduceMax, {}, false).Cast(kInt64) + 1;
    return Equal(c[0].Unsqueeze({-1}), classes.Iota()).Cast(kInt64);
  });

  table.Add("copy fill", "TT.", [](Call& c) {
    return c.IsList(0) ? c.WholeList(0) : BroadcastLike(c.As(1, c[0].element()), c[0]);
  });
  table.Add("zero", "T", [](Call& c) { return BroadcastLike(c[0].Like(0), c[0]); });
  table.Add("slice_scatter", "TT....", SliceScatter);
  table.Add("select_scatter", "TT..", [](Call& c) {
    const int64_t axis = c[0].AnyAxis(c.Int(2));
    return Overwrite(c[0], axis, c[3], c.As(1, c[0].element()).Unsqueeze({axis}));
  });
  table.Add("index_put _index_put_impl", "T.T..", IndexPut);
  table.Add("scatter", "T.TT.", [](Call& c) { return Scatter(c, ReductionNamed(c.String(4))); });
  table.Add("scatter_add", "T.TT", [](Call& c) { return Scatter(c, "add"); });
  table.Add("scatter_reduce", "T.TT..", [](Call& c) {
    Require(c.Bool(5, true), "include_self=False is not supported");
    return Scatter(c, ReductionNamed(c.String(4)));
  });
  table.Add("index_add index_copy", "T.TT.", IndexAddOrCopy);
  table.Add("index_fill", "T.TT", [](Call& c) {
    Exprs indices(c[0].Axis(c.Int(1)));
    indices.push_back(Positions(c, 2));
    const Expr filled =
        AdvancedIndex(c[0].AtLeastVector(), indices).Write(c.As(3, c[0].element()), false);
    return c[0].is_scalar() ? filled.Scalar() : filled;
  });
  table.Add("masked_scatter", "TTT", MaskedScatter);
}

}  // namespace tenon::torch
