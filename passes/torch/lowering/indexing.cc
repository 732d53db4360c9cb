#include <algorithm>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

Expr Bound(Call& c, Arg arg, int64_t if_none) {
  return c.Has(arg) ? c.As(arg, kInt64) : c.Constant(Tensor::Scalar(if_none));
}

Expr Slice(Call& c) {
  const Expr step = Bound(c, "step", 1);
  if (!c.IsList("self")) {
    return c["self"].Slice(c.Int("dim"), Bound(c, "start", 0), Bound(c, "end", kToTheEnd), step);
  }
  const Expr list = c.WholeList("self");
  Require(list.type().is_tensor(), "ONNX cannot slice a list of tensors of unknown length");
  const bool is_forward = c.Int("step") > 0;
  return list.Slice(0, Bound(c, "start", is_forward ? 0 : -1),
                    Bound(c, "end", is_forward ? kToTheEnd : -kToTheEnd), step);
}

Expr FromFront(Call& c, const Expr& index, const Expr& size) {
  if (c.IsAtLeast(index, 0)) return index;
  return Where(Less(index, index.Like(0)), index + size.Scalar(), index);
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
  const Expr x = c["self"];
  const Expr part = c.As("src", x.element());
  const int64_t axis = c.Int("dim");
  const Expr start = Bound(c, "start", 0);
  const Expr end = Bound(c, "end", kToTheEnd);
  if (Bound(c, "step", 1).integer() != 1) {
    return ScatterAlong(
        x, axis, Spread(x.Size(axis).Iota().Slice(0, start, end, c["step"]), part, axis), part);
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
  const Expr x = c["self"];
  const Exprs indices = c.Items("indices");
  const Expr values = c.As("values", x.element());
  if (indices.size() == 1 && indices[0] && IsMask(indices[0]) &&
      values.type().num_elements() == 1) {
    const Expr mask = indices[0].Cast(kBool);
    const Expr value = values.Scalar();
    const Expr written = !c.Bool("accumulate") ? value : x.is_bool() ? x | value : x + value;
    return Where(mask.Trailing(x.rank() - mask.rank()), written, x);
  }
  return AdvancedIndex(x, indices).Write(values, c.Bool("accumulate"));
}

// The source may be larger than the index.
Expr Scatter(Call& c) {
  const Expr x = c["self"];
  const Expr indices = c.As("index", kInt64).AtLeastVector();
  if (indices.is_empty()) return x;
  Expr source = c.As("src|value", x.element());
  if (source.has_rank() && source.rank() == 0) {
    source = source.Fill(indices.ShapeOf());
  } else if (!SameShape(source.type(), indices.type())) {
    source = source.Op(kSlice, {x.Ints(Shape(indices.rank(), 0)), indices.ShapeOf()});
  }
  std::string_view mode = c.String("reduce", c.name() == "scatter_add" ? "sum" : "");
  if (mode.empty()) return ScatterAlong(x, c.Int("dim"), indices, source);
  if (mode == "add" || mode == "multiply") mode = mode == "add" ? "sum" : "prod";
  return ScatterReduce(x, c.Int("dim"), indices, source, mode, c.Bool("include_self", true));
}

Expr Positions(Call& c) { return c.As("index", kInt64).Flat(); }

Expr GatherAlong(Call& c) {
  const Expr x = c["self"].AtLeastVector();
  const Expr indices = c["index"];
  if (indices.is_empty()) return x.Like(0).Fill(indices.ShapeOf());
  const Expr picked =
      x.Op(kGatherElements, {indices.AtLeastVector()}, {{"axis", x.AnyAxis(c.Int("dim"))}});
  return indices.is_scalar() ? picked.Scalar() : picked;
}

Expr IndexAddOrCopy(Call& c) {
  const bool adds = c.name() == "index_add";
  if (adds) c.ComputeInFloat32();
  const Expr given = c["source"].AtLeastVector();
  const Expr alpha = c.As("alpha", given.element(), 1);
  const Expr source = given.is_bool() ? given & alpha : given * alpha;
  return ScatterAlong(c["self"], c.Int("dim"), Spread(Positions(c), source, c.Int("dim")), source,
                      adds ? "add" : "");
}

// The tensor and the mask broadcast against each other.
Expr MaskedScatter(Call& c) {
  const Expr x = c["self"].Expand(c["mask"].ShapeOf());
  const Expr points =
      c.As("mask", kBool).Expand(x.ShapeOf()).AtLeastVector().Op(kNonZero).Transpose({1, 0});
  const Expr source = c["source"].Flat().Slice(0, points.Ints({0}), points.Size(0));
  const Expr written = x.AtLeastVector().Op(kScatterND, {points, source});
  return x.is_scalar() ? written.Scalar() : written;
}

// The other axes broadcast, and the indices wrap around.
Expr TakeAlong(Call& c) {
  if (!c.Has("dim")) return c["self"].Flat().Gather(0, c["indices"].Flat());
  const int64_t axis = c["self"].Axis(c.Int("dim"));
  const auto widened = [&](const Expr& x, const Expr& other) {
    Exprs sizes = other.Sizes();
    Require(other.rank() == x.rank() && x.rank() > 0, "its operands differ in rank");
    sizes[axis] = x.Ints({1});
    return x.Expand(Concat(sizes));
  };
  const Expr size = c["self"].Size(axis).Scalar();
  const Expr places = Remainder(c["indices"], Maximum(size, size.Like(1)));
  return widened(c["self"], places)
      .Op(kGatherElements, {widened(places, c["self"])}, {{"axis", axis}});
}

// Puts the last axis on a diagonal of a matrix, whose axes then go to `first` and `second`.
Expr EmbedDiagonal(Expr x, int64_t offset, int64_t first, int64_t second) {
  first = x.Axis(first, 1);
  second = x.Axis(second, 1);
  Require(first != second && offset > -kToTheEnd, "its axes or its offset do not fit");
  if (offset != 0) {
    Exprs sizes = x.AtLeastVector().Sizes();
    sizes.back() = x.Ints({std::abs(offset)});
    const Expr zeros = x.Like(0).Fill(Concat(sizes));
    x = Concat(offset > 0 ? Exprs{x, zeros} : Exprs{zeros, x}, x.rank() - 1);
  }
  const Expr steps = x.Size(-1).Iota();
  const Expr wanted = offset != 0 ? steps + x.Ints({offset}) : steps;
  const Expr matrix = Where(Equal(wanted.Unsqueeze({1}), steps), x.Trailing(1), x.Like(0));
  Shape sources = Sequential(matrix.rank());
  std::erase_if(sources, [&](int64_t axis) { return axis == first || axis == second; });
  sources.insert(sources.end(), {first, second});
  return matrix.Transpose(Inverse(sources));
}

// The places count through all of `x`.
Expr PutFlat(const Expr& x, const Expr& places, const Expr& source, bool accumulates) {
  return ScatterAlong(x.Flat(), 0, places.Flat(), source.Cast(x.element()).Flat(),
                      accumulates ? "add" : "")
      .Reshape(x.Sizes());
}

Expr NonZeroPlaces(const Call& c) {
  const Expr places = c.As("self", kBool).AtLeastVector().Op(kNonZero).Transpose({1, 0});
  return c["self"].is_scalar() ? places.Slice(1, 0, 0) : places;
}

// The rows of indices that ascend, in their own order.
Expr Combinations(Call& c) {
  const Expr x = c["self"];
  const int64_t count = c.Int("r");
  Require(count >= 0 && count <= 26, "it can choose from 0 to 26 elements");
  if (count == 0) return x.Slice(0, 0, 0);
  const Expr places = x.Size(0).Iota();
  const Expr may_follow =
      (c.Bool("with_replacement") ? LessOrEqual : Less)(places.Trailing(1), places);
  Expr ascends = Equal(places, places);
  for (int64_t i = 1; i < count; ++i) ascends = ascends.Trailing(1) & may_follow;
  return x.Gather(0, ascends.Op(kNonZero).Transpose({1, 0}));
}

}  // namespace

Expr Spread(const Expr& positions, const Expr& like, int64_t axis) {
  return positions.Trailing(like.rank() - 1 - like.Axis(axis)).Expand(like.ShapeOf());
}

Expr ScatterAlong(const Expr& x, int64_t axis, const Expr& indices, const Expr& updates,
                  std::string_view reduction) {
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

void AddIndexing(Lowerings& table) {
  table.Add("slice", Slice);
  table.Add("select", [](Call& c) { return c["self"].Gather(c.Int("dim"), c["index"]); });
  table.Add("narrow", [](Call& c) {
    const Expr start = FromFront(c, c.As("start", kInt64), c["self"].Size(c.Int("dim")));
    return c["self"].Slice(c.Int("dim"), start, start + c["length"]);
  });
  table.Add("index", [](Call& c) { return AdvancedIndex(c["self"], c.Items("indices")).Read(); });
  table.Add("index_select", [](Call& c) {
    return c["self"].is_scalar() ? c["self"] : c["self"].Gather(c.Int("dim"), Positions(c));
  });
  table.Add("embedding", [](Call& c) { return c["weight"].Gather(0, c["indices"]); });
  table.Add("gather", GatherAlong);
  table.Add("take_along_dim", TakeAlong);
  table.Add("diagonal", [](Call& c) {
    return Diagonal(c["self"], c.Int("offset"), c.Int("dim1"), c.Int("dim2"));
  });
  table.Add("trace", [](Call& c) {
    return Diagonal(c["self"].is_float() ? c["self"] : c.As("self", kInt64), 0, 0, 1)
        .Reduce(kReduceSum, {}, false);
  });
  table.Add("diag diag_embed diagflat", [](Call& c) {
    const int64_t offset = c.Int("diagonal|offset");
    if (c.name() == "diag" && c["self"].rank() == 2) return Diagonal(c["self"], offset, 0, 1);
    return EmbedDiagonal(c.name() == "diagflat" ? c["self"].Flat() : c["self"], offset,
                         c.Int("dim1", -2), c.Int("dim2", -1));
  });
  table.Add("combinations", Combinations);
  table.Add("isin", [](Call& c) {
    const ElementType type = c.Promoted({"elements|element", "test_elements|test_element"});
    const Expr hits = Equal(c.As("elements|element", type).Unsqueeze({-1}),
                            c.As("test_elements|test_element", type).Flat())
                          .Cast(kInt64);
    const Expr is_absent = Equal(hits.Reduce(kReduceSum, {-1}, false), hits.Like(0));
    return c.Bool("invert") ? is_absent : Not(is_absent);
  });
  table.Add("take", [](Call& c) { return c["self"].Flat().Gather(0, c["index"]); });
  table.Add("masked_select", [](Call& c) {
    const Expr x = c["self"].Expand(c["mask"].ShapeOf());
    return x.Flat().Op(kCompress, {c.As("mask", kBool).Expand(x.ShapeOf()).Flat()}, {{"axis", 0}});
  });
  table.Add("nonzero", NonZeroPlaces);
  table.Add("nonzero_static", [](Call& c) {
    const Expr size = c["size"].Single();
    const Expr spare = c["fill_value"].Fill(Concat({size, size.Ints({c["self"].rank()})}));
    if (c["self"].is_scalar()) return spare;
    return Concat({NonZeroPlaces(c), spare}).Gather(0, size.Iota());
  });
  table.Add("where nonzero_numpy", [](Call& c) {
    if (!c.Takes("other")) return c.List(NonZeroByAxis(c.As("condition|self", kBool)));
    const ElementType type = c.ResultType({"self", "other"});
    return Where(c.As("condition", kBool), c.As("self", type), c.As("other", type));
  });
  table.Add("one_hot", [](Call& c) {
    const bool is_given = c.Has("num_classes") && c["num_classes"].integer() != -1;
    const Expr classes =
        is_given ? c["num_classes"]
                 : c["self"].Cast(kFloat64).Reduce(kReduceMax, {}, false).Cast(kInt64) + 1;
    return Equal(c["self"].Unsqueeze({-1}), classes.Iota()).Cast(kInt64);
  });

  table.Add("copy fill", [](Call& c) {
    return c.IsList("self") ? c.WholeList("self")
                            : BroadcastLike(c.As("src|value", c["self"].element()), c["self"]);
  });
  table.Add("zero", [](Call& c) { return BroadcastLike(c["self"].Like(0), c["self"]); });
  table.Add("slice_scatter", SliceScatter);
  table.Add("select_scatter", [](Call& c) {
    const int64_t axis = c["self"].AnyAxis(c.Int("dim"));
    return Overwrite(c["self"], axis, c["index"],
                     c.As("src", c["self"].element()).Unsqueeze({axis}));
  });
  table.Add("index_put _index_put_impl", IndexPut);
  table.Add("scatter scatter_add scatter_reduce", Scatter);
  table.Add("put", [](Call& c) {
    return PutFlat(c["self"], c["index"], c["source"], c.Bool("accumulate"));
  });
  table.Add("diagonal_scatter", [](Call& c) {
    const Expr x = c["self"];
    const Expr places = x.Count(Sequential(x.rank())).Iota().Reshape(x.Sizes());
    return PutFlat(x, Diagonal(places, c.Int("offset"), c.Int("dim1"), c.Int("dim2")), c["src"],
                   false);
  });
  table.Add("index_add index_copy", IndexAddOrCopy);
  table.Add("index_fill", [](Call& c) {
    Exprs indices(c["self"].Axis(c.Int("dim")));
    indices.push_back(Positions(c));
    const Expr filled = AdvancedIndex(c["self"].AtLeastVector(), indices)
                            .Write(c.As("value", c["self"].element()), false);
    return c["self"].is_scalar() ? filled.Scalar() : filled;
  });
  table.Add("masked_scatter", MaskedScatter);
}

}  // namespace tenon::torch
