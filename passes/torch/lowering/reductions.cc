#include <algorithm>
#include <cmath>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

struct Reduction {
  explicit Reduction(Call& c, bool widens) : axes(c.Ints("dim")), keep(c.Bool("keepdim")) {
    const ElementType own = c["self"].element();
    x = c.As("self", c.Dtype("dtype", widens && !IsFloat(own) ? kInt64 : own));
  }
  Expr x;
  Shape axes;
  bool keep;
};

// ONNX orders no bools, and few runtimes reduce narrow integers.
Expr Orderable(const Expr& x) {
  return x.is_float() || BitWidth(x.element()) >= 32 ? x : x.Cast(kInt32);
}

// NaN where one of the reduced elements is: unlike their plain sum, this one cannot cancel.
Expr NanWitness(const Expr& x, const Shape& axes, bool keep) {
  return x.Reduce(kReduceL1, axes, keep);
}

// How many elements go into each result.
Expr ReducedCount(const Expr& x, const Shape& axes) {
  if (!x.has_rank() && axes.empty()) return x.Op(kSize);
  return x.Count(axes.empty() ? Sequential(x.rank()) : axes).Scalar();
}

// ONNX Runtime's own gives NaN for an infinity, and so for a row that is all masked.
Expr LogSumExp(Call& c) {
  const Expr x = c.Real("self");
  const Shape axes = c.Ints("dim");
  const Expr largest = x.Reduce(kReduceMax, axes, true);
  const Expr shift = Where(IsInfinite(largest), x.Like(0), largest);
  const Expr result = (x - shift).Op(kExp).Reduce(kReduceSum, axes, true).Op(kLog) + shift;
  if (c.Bool("keepdim") || x.is_scalar()) return result;
  return axes.empty() ? result.Scalar() : result.Squeeze(axes);
}

Exprs MaxOrMin(Call& c) {
  const bool is_max = c.name() == "max";
  if (c.Takes("other")) {
    const ElementType type = c.ResultType({"self", "other"});
    return {(is_max ? Maximum : Minimum)(c.As("self", type), c.As("other", type))};
  }
  if (!c.Takes("dim")) return {Extreme(c["self"], is_max, {}, false)};
  return {Extreme(c["self"], is_max, {c.Int("dim")}, c.Bool("keepdim")),
          ArgExtreme(c["self"], is_max, c.Int("dim"), c.Bool("keepdim"))};
}

Expr ArgMaxOrMin(Call& c) {
  const bool is_max = c.name() == "argmax";
  if (c.Has("dim")) return ArgExtreme(c["self"], is_max, c.Int("dim"), c.Bool("keepdim"));
  const Expr index = ArgExtreme(c["self"].Flat(), is_max, 0, false);
  return c.Bool("keepdim") ? index.Trailing(c["self"].rank()) : index;
}

Expr CountTrue(const Expr& x, const Shape& axes, bool keep) {
  return x.Cast(kInt64).Reduce(kReduceSum, axes, keep);
}

// Counting, unlike ReduceMax, is right for no elements at every opset.
Expr AnyOrAll(Call& c) {
  const bool is_any = c.name() == "any";
  const ElementType type = c["self"].element() == kUInt8 ? kUInt8 : kBool;
  // Here alone, no axes are not all axes.
  if (c.IsList("dim") && c.Ints("dim").empty()) return c.As("self", kBool).Cast(type);
  const Expr count = CountTrue(is_any ? c.As("self", kBool) : Not(c.As("self", kBool)),
                               c.Ints("dim"), c.Bool("keepdim"));
  const Expr result = is_any ? Less(count.Like(0), count) : Equal(count, count.Like(0));
  return result.Cast(type);
}

Exprs Variance(Call& c) {
  const Expr x = c["self"];
  const Shape axes = c.Ints("dim");
  const Expr mean = x.Reduce(kReduceMean, axes, true);
  const Expr centred = x - mean;
  const Expr freedom = ReducedCount(x, axes).Cast(x.element()) - c.Float("correction|unbiased", 1);
  const Expr variance =
      (centred * centred).Reduce(kReduceSum, axes, c.Bool("keepdim")) / Maximum(freedom, x.Like(0));
  return {c.name().starts_with("std") ? variance.Op(kSqrt) : variance,
          Mean(x, axes, c.Bool("keepdim"))};
}

Expr VectorNorm(Call& c) {
  const Shape axes = c.Ints("dim");
  const bool is_frobenius =
      !c.Has("p|ord") || (c.Is("p|ord", TypeKind::kString) && c.String("p|ord") == "fro");
  if (c.name() == "linalg_norm" && !is_frobenius &&
      (axes.empty() ? c["self"].rank() : std::ssize(axes)) != 1) {
    return MatrixNorm(c);
  }
  return Norm(c.As("self", c.Dtype("dtype", c["self"].element())),
              is_frobenius ? 2 : c.Float("p|ord"), axes, c.Bool("keepdim"));
}

Expr CosineSimilarity(Call& c) {
  const Shape axis = {c.Int("dim")};
  const Expr a = c.As("x1", c.Promoted({"x1", "x2"}));
  const Expr b = c.As("x2", a.element());
  const Expr shape = (a * b).ShapeOf();
  const auto unit = [&](const Expr& x) {
    return x / Maximum(Norm(x, 2, axis, true), x.Like(c.Float("eps")));
  };
  return (unit(a.Expand(shape)) * unit(b.Expand(shape))).Reduce(kReduceSum, axis, false);
}

// Unlike a norm's count of what is not 0, this one keeps a NaN.
Expr DistanceAlongLast(const Expr& gaps, double order) {
  if (order != 0) return Norm(gaps, order, {-1}, false);
  return Norm(Minimum(Abs(gaps).Op(kCeil), gaps.Like(1)), 1, {-1}, false);
}

// Shrinks each slice whose norm is too large. Of an embedding, only the rows that are looked up.
Expr Renormalize(Call& c) {
  const Expr x = c.Has("indices") ? c["self"].Gather(0, c["indices"].Flat()) : c["self"];
  Shape axes = Sequential(x.rank());
  std::erase(axes, x.Axis(c.Int("dim", 0)));
  const Expr norm = Norm(x, c.Float("p|norm_type"), axes, true);
  const double most = c.Float("maxnorm|max_norm");
  const Expr shrunk = x * Where(Less(x.Like(most), norm), most / (norm + 1e-7), x.Like(1));
  if (!c.Has("indices")) return shrunk;
  return ScatterAlong(c["self"], 0, Spread(c["indices"].Flat(), x, 0), shrunk);
}

Expr SumToSize(Call& c) {
  const Expr x = c["self"];
  Exprs sizes = c.Items("size");
  const int64_t extra = x.rank() - std::ssize(sizes);
  Shape axes = Sequential(extra);
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    if (sizes[i].integer() == 1 && x.dim(extra + i) != 1) axes.push_back(extra + i);
    sizes[i] = sizes[i].Single();
  }
  if (axes.empty()) return x.Reshape(sizes);
  return (x.is_float() ? x : x.Cast(kInt64)).Reduce(kReduceSum, axes, true).Reshape(sizes);
}

}  // namespace

// The first NaN wins, which ONNX leaves to the runtime.
Expr ArgExtreme(const Expr& x, bool is_max, int64_t axis, bool keep) {
  if (x.is_scalar()) return x.Constant(Tensor::Scalar<int64_t>(0));
  const auto find = [&](const Expr& in, const OpName& op) {
    return Orderable(in).Op(op, {}, {{"axis", x.AnyAxis(axis)}, {"keepdims", keep ? 1 : 0}});
  };
  const Expr place = find(x, is_max ? kArgMax : kArgMin);
  if (!x.is_float()) return place;
  return Where(IsNaN(NanWitness(x, {axis}, keep)), find(IsNaN(x), kArgMax), place);
}

// The mean of nothing is NaN, and ONNX Runtime's is 0.
Expr Mean(const Expr& x, const Shape& axes, bool keep) {
  const auto may_be_empty = [&](int64_t axis) { return x.may_be_empty(axis); };
  if (axes.empty() ? !x.may_be_empty() : std::ranges::none_of(axes, may_be_empty)) {
    return x.Reduce(kReduceMean, axes, keep);
  }
  const Expr sum = x.Widened().Reduce(kReduceSum, axes, keep);
  return (sum / ReducedCount(x, axes).Cast(sum.element())).Cast(x.element());
}

Expr Norm(const Expr& x, double order, const Shape& axes, bool keep) {
  if (order == 1 || order == 2) return x.Reduce(order == 1 ? kReduceL1 : kReduceL2, axes, keep);
  if (std::isinf(order)) return Extreme(x.Op(kAbs), order > 0, axes, keep);
  if (order == 0) return CountTrue(x.Cast(kBool), axes, keep).Cast(x.element());
  return x.Op(kAbs)
      .Op(kPow, {x.Like(order)})
      .Reduce(kReduceSum, axes, keep)
      .Op(kPow, {x.Like(1 / order)});
}

Expr Extreme(const Expr& x, bool is_max, const Shape& axes, bool keep) {
  if (x.is_scalar()) return x;
  if (x.element() != kInt64) {
    const Expr extreme = Orderable(x).Reduce(is_max ? kReduceMax : kReduceMin, axes, keep);
    if (!x.is_float()) return extreme.Cast(x.element());
    const Expr witness = NanWitness(x, axes, keep);
    return Where(IsNaN(witness), witness, extreme);
  }
  // ONNX Runtime's reductions misorder int64 elements that differ in bit 31, and its ArgMax does
  // not.
  Expr result = axes.empty() ? x.Flat() : x;
  for (const int64_t axis : axes.empty() ? Shape{0} : axes) {
    result = result.Op(kGatherElements, {ArgExtreme(result, is_max, axis, true)},
                       {{"axis", result.AnyAxis(axis)}});
  }
  if (axes.empty()) return result.Scalar().Trailing(keep ? x.rank() : 0);
  return keep ? result : result.Squeeze(axes);
}

void AddReductions(Lowerings& table) {
  table.Add("sum nansum prod", [](Call& c) {
    if (c.IsList("self")) return c.WholeList("self").Reduce(kReduceSum, {}, false);
    const Reduction r(c, /*widens=*/true);
    const bool skips_nan = c.name() == "nansum" && c["self"].is_float();
    const Expr x = skips_nan ? Where(IsNaN(c["self"]), r.x.Like(0), r.x) : r.x;
    return x.Reduce(c.name() == "prod" ? kReduceProd : kReduceSum, r.axes, r.keep);
  });
  table.Add("mean", [](Call& c) {
    const Reduction r(c, /*widens=*/false);
    return Mean(r.x, r.axes, r.keep);
  });
  table.Add("max min", MaxOrMin);
  table.Add("amax amin", [](Call& c) {
    return Extreme(c["self"], c.name() == "amax", c.Ints("dim"), c.Bool("keepdim"));
  });
  table.Add("aminmax", [](Call& c) {
    return Exprs{Extreme(c["self"], false, c.Ints("dim"), c.Bool("keepdim")),
                 Extreme(c["self"], true, c.Ints("dim"), c.Bool("keepdim"))};
  });
  table.Add("argmax argmin", ArgMaxOrMin);
  table.Add("any all", AnyOrAll);
  table.Add("count_nonzero",
            [](Call& c) { return CountTrue(c.As("self", kBool), c.Ints("dim"), false); });
  table.AddInFloat32("var std var_mean std_mean", Variance);
  table.AddInFloat32("logsumexp", LogSumExp);
  table.AddInFloat32("norm linalg_norm linalg_vector_norm", VectorNorm);
  table.AddInFloat32("frobenius_norm",
                     [](Call& c) { return Norm(c["self"], 2, c.Ints("dim"), c.Bool("keepdim")); });
  table.AddInFloat32("cosine_similarity", CosineSimilarity);
  table.AddInFloat32("cdist _cdist_forward", [](Call& c) {
    return DistanceAlongLast(c["x1"].Unsqueeze({-2}) - c["x2"].Unsqueeze({-3}), c.Float("p"));
  });
  table.AddInFloat32("pdist _pdist_forward", [](Call& c) {
    const Expr rows = c["self"].Size(0).Iota();
    const Expr pairs = Less(rows.Trailing(1), rows).Op(kNonZero);
    const auto side = [&](int64_t i) { return c["self"].Gather(0, pairs.Select(0, i)); };
    return DistanceAlongLast(side(0) - side(1), c.Float("p"));
  });
  table.AddInFloat32("dist", [](Call& c) {
    const ElementType type = c.Promoted({"self", "other"});
    return Norm(c.As("self", type) - c.As("other", type), c.Float("p"), {}, false);
  });
  table.AddInFloat32("renorm embedding_renorm", Renormalize);
  table.Add("sum_to_size", SumToSize);
  table.AddInFloat32("nanmean", [](Call& c) {
    const Reduction r(c, /*widens=*/false);
    return Where(IsNaN(r.x), r.x.Like(0), r.x).Reduce(kReduceSum, r.axes, r.keep) /
           CountTrue(Not(IsNaN(r.x)), r.axes, r.keep).Cast(r.x.element());
  });
  table.AddInFloat32("pairwise_distance", [](Call& c) {
    const ElementType type = c.Promoted({"x1", "x2"});
    const Expr gap = (c.As("x1", type) - c.As("x2", type)).Cast(c.Floating(type));
    return Norm(gap + c.Float("eps"), c.Float("p"), {-1}, c.Bool("keepdim"));
  });
  table.AddInFloat32("cumsum", [](Call& c) {
    const Expr x =
        c.As("self", c.Dtype("dtype", c["self"].is_float() ? c["self"].element() : kInt64));
    if (x.has_rank() && x.rank() == 0) return x;
    // Counts are exact as they are.
    if (!c["self"].is_float())
      return x.Op(kCumSum, {c.Constant(Tensor::Scalar(x.AnyAxis(c.Int("dim"))))});
    return RunningSum(x, c.Int("dim"));
  });
}

}  // namespace tenon::torch
