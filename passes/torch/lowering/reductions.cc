#include <algorithm>
#include <cmath>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// op(self, dtype) or op(self, dim, keepdim, dtype).
struct Reduction {
  explicit Reduction(Call& c, bool widens) {
    const bool has_axes = c.size() > 2;
    const ElementType own = c[0].element();
    x = c.As(0, c.Dtype(has_axes ? 3 : 1, widens && !IsFloat(own) ? kInt64 : own));
    if (has_axes) axes = c.Ints(1);
    keep = has_axes && c.Bool(2);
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

// How many elements go into each result.
Expr ReducedCount(const Expr& x, const Shape& axes) {
  if (!x.has_rank() && axes.empty()) return x.Op(kSize);
  return x.Count(axes.empty() ? Sequential(x.rank()) : axes).Scalar();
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

// ONNX Runtime's own gives NaN for an infinity, and so for a row that is all masked.
Expr LogSumExp(Call& c) {
  const Expr x = c.Real(0);
  const Shape axes = c.Ints(1);
  const Expr largest = x.Reduce(kReduceMax, axes, true);
  const Expr shift = Where(IsInfinite(largest), x.Like(0), largest);
  const Expr result = (x - shift).Op(kExp).Reduce(kReduceSum, axes, true).Op(kLog) + shift;
  if (c.Bool(2) || x.is_scalar()) return result;
  return axes.empty() ? result.Scalar() : result.Squeeze(axes);
}

Exprs MaxOrMin(Call& c) {
  const bool is_max = c.name() == "max";
  if (c.size() == 1) return {Extreme(c[0], is_max, {}, false)};
  if (c.size() == 2) {
    const ElementType type = c.ResultType({0, 1});
    return {(is_max ? Maximum : Minimum)(c.As(0, type), c.As(1, type))};
  }
  return {Extreme(c[0], is_max, {c.Int(1)}, c.Bool(2)),
          ArgExtreme(c[0], is_max, c.Int(1), c.Bool(2))};
}

Expr Arg(Call& c) {
  const bool is_max = c.name() == "argmax";
  if (c.Has(1)) return ArgExtreme(c[0], is_max, c.Int(1), c.Bool(2));
  const Expr index = ArgExtreme(c[0].Flat(), is_max, 0, false);
  return c.Bool(2) ? index.Trailing(c[0].rank()) : index;
}

Expr CountTrue(const Expr& x, const Shape& axes, bool keep) {
  return x.Cast(kInt64).Reduce(kReduceSum, axes, keep);
}

// Counting, unlike ReduceMax, is right for no elements at every opset.
Expr AnyOrAll(Call& c) {
  const bool is_any = c.name() == "any";
  const ElementType type = c[0].element() == kUInt8 ? kUInt8 : kBool;
  // Here alone, no axes are not all axes.
  if (c.IsList(1) && c.Ints(1).empty()) return c.As(0, kBool).Cast(type);
  const Expr count = CountTrue(is_any ? c.As(0, kBool) : Not(c.As(0, kBool)), c.Ints(1), c.Bool(2));
  const Expr result = is_any ? Less(count.Like(0), count) : Equal(count, count.Like(0));
  return result.Cast(type);
}

// op(self, unbiased), or op(self, dim, unbiased or correction, keepdim).
Exprs Variance(Call& c) {
  const Expr x = c[0];
  const bool has_axes = c.size() > 2;
  const Shape axes = has_axes ? c.Ints(1) : Shape();
  const Expr mean = x.Reduce(kReduceMean, axes, true);
  const Expr centred = x - mean;
  const Expr freedom = ReducedCount(x, axes).Cast(x.element()) - c.Float(has_axes ? 2 : 1, 1);
  const Expr variance =
      (centred * centred).Reduce(kReduceSum, axes, c.Bool(3)) / Maximum(freedom, x.Like(0));
  return {c.name().starts_with("std") ? variance.Op(kSqrt) : variance, Mean(x, axes, c.Bool(3))};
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

Expr VectorNorm(Call& c) {
  if (c.size() == 3) return Norm(c.As(0, c.Dtype(2, kUnknown)), c.Float(1, 2), {}, false);
  const Shape axes = c.Ints(2);
  const bool is_frobenius = !c.Has(1) || (c.Is(1, TypeKind::kString) && c.String(1) == "fro");
  Require(c.name() != "linalg_norm" || is_frobenius || axes.size() == 1 ||
              (axes.empty() && c[0].rank() == 1),
          "matrix norms other than Frobenius's are not supported");
  return Norm(c.As(0, c.Dtype(4, c[0].element())), is_frobenius ? 2 : c.Float(1), axes, c.Bool(3));
}

Expr CosineSimilarity(Call& c) {
  const Shape axis = {c.Int(2, 1)};
  const Expr a = c.As(0, c.Promoted({0, 1}));
  const Expr b = c.As(1, a.element());
  const Expr shape = (a * b).ShapeOf();
  const auto unit = [&](const Expr& x) {
    return x / Maximum(Norm(x, 2, axis, true), x.Like(c.Float(3, 1e-8)));
  };
  return (unit(a.Expand(shape)) * unit(b.Expand(shape))).Reduce(kReduceSum, axis, false);
}

}  // namespace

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
  table.Add("sum nansum prod", "T...", [](Call& c) {
    if (c.IsList(0)) return c.WholeList(0).Reduce(kReduceSum, {}, false);
    const Reduction r(c, /*widens=*/true);
    const bool skips_nan = c.name() == "nansum" && c[0].is_float();
    const Expr x = skips_nan ? Where(IsNaN(c[0]), r.x.Like(0), r.x) : r.x;
    return x.Reduce(c.name() == "prod" ? kReduceProd : kReduceSum, r.axes, r.keep);
  });
  table.Add("mean", "T...", [](Call& c) {
    const Reduction r(c, /*widens=*/false);
    return Mean(r.x, r.axes, r.keep);
  });
  table.Add("max min", "TT.", MaxOrMin);
  table.Add("amax amin", "T..",
            [](Call& c) { return Extreme(c[0], c.name() == "amax", c.Ints(1), c.Bool(2)); });
  table.Add("aminmax", "T..", [](Call& c) {
    return Exprs{Extreme(c[0], false, c.Ints(1), c.Bool(2)),
                 Extreme(c[0], true, c.Ints(1), c.Bool(2))};
  });
  table.Add("argmax argmin", "T..", Arg);
  table.Add("any all", "T..", AnyOrAll);
  table.Add("count_nonzero", "T.",
            [](Call& c) { return CountTrue(c.As(0, kBool), c.Ints(1), false); });
  table.AddInFloat32("var std var_mean std_mean", "T...", Variance);
  table.AddInFloat32("logsumexp", "T..", LogSumExp);
  table.AddInFloat32("norm linalg_norm linalg_vector_norm", "T....", VectorNorm);
  table.AddInFloat32("frobenius_norm", "T..",
                     [](Call& c) { return Norm(c[0], 2, c.Ints(1), c.Bool(2)); });
  table.AddInFloat32("cosine_similarity", "TT..", CosineSimilarity);
  table.AddInFloat32("cdist", "TT..", [](Call& c) {
    const Expr gaps = c[0].Unsqueeze({-2}) - c[1].Unsqueeze({-3});
    if (c.Float(2, 2) != 0) return Norm(gaps, c.Float(2, 2), {-1}, false);
    // Unlike a norm's count, this one keeps a NaN.
    return Norm(Minimum(Abs(gaps).Op(kCeil), gaps.Like(1)), 1, {-1}, false);
  });
  table.AddInFloat32("pairwise_distance", "TT...", [](Call& c) {
    const ElementType type = c.Promoted({0, 1});
    const Expr gap = (c.As(0, type) - c.As(1, type)).Cast(c.Floating(type));
    return Norm(gap + c.Float(3, 1e-6), c.Float(2, 2), {-1}, c.Bool(4));
  });
  table.AddInFloat32("cumsum", "T..", [](Call& c) {
    const Expr x = c.As(0, c.Dtype(2, c[0].is_float() ? c[0].element() : kInt64));
    if (x.has_rank() && x.rank() == 0) return x;
    return x.Op(kCumSum, {c.Constant(Tensor::Scalar(x.AnyAxis(c.Int(1))))});
  });
}

}  // namespace tenon::torch
