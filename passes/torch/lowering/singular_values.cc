// Singular values and what follows from them, and the exponential of a matrix. Singular vectors and
// eigenvectors are left out, since their signs are LAPACK's choice.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "passes/torch/lowering/iteration.h"
#include "passes/torch/lowering/matrices.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// Jacobi's method converges quadratically, and in float64 takes about ten.
constexpr int64_t kMaxSweeps = 100;

Expr ColumnProducts(const Expr& a, const Expr& b) { return (a * b).Reduce(kReduceSum, {-2}, true); }
Expr SumOfAll(const Expr& a) { return Abs(a).Reduce(kReduceSum, {-2, -1}, true); }

// A V and V, for the orthogonal V that makes the columns of A V orthogonal. Their lengths are the
// singular values. In round r, column i turns with column r - i, so a sweep meets each pair once.
Exprs Orthogonalized(const Expr& matrices) {
  const Expr size = matrices.Size(-1);
  const Expr own = size.Iota();
  const Expr unit = Where(IsZero(SumOfAll(matrices)), matrices.Like(1), SumOfAll(matrices));
  const auto round = [&](const Expr& r, const Exprs& state) {
    const Expr& a = state[1];
    const Expr partners = Remainder(r - own, size);
    const Expr mine = ColumnProducts(a, a);
    const Expr theirs = mine.Gather(-1, partners);
    const Expr overlap = ColumnProducts(a, a.Gather(-1, partners));
    // A column that only rounding keeps from 0 may never become orthogonal.
    const Expr turns = Not(Equal(own, partners)) & Less(a.Like(0x1p-140), Minimum(mine, theirs)) &
                       Less(mine * theirs * 0x1p-96, overlap * overlap);
    const Expr gap = theirs - mine;
    const Expr root = (gap * gap + overlap * overlap * 4).Op(kSqrt);
    const Expr is_longer = IsNegative(gap) | (IsZero(gap) & Less(partners, own));
    const Expr tangent =
        Where(turns, overlap * 2 / Where(is_longer, gap - root, gap + root), a.Like(0));
    const Expr secant = (tangent * tangent + 1).Op(kSqrt);
    const auto turned = [&](const Expr& x) {
      return (x - x.Gather(-1, partners) * tangent) / secant;
    };
    return Exprs{state[0] | turns.Cast(kInt64).Reduce(kReduceSum, {}, false).Cast(kBool), turned(a),
                 turned(state[2])};
  };
  const auto flag = [&](bool value) { return matrices.Constant(Tensor::Scalar(value)); };
  const auto sweep = [&](const Expr&, const Exprs& state) {
    return Iterate(size, {flag(false), state[1], state[2]}, round);
  };
  const Exprs start = {flag(true), matrices / unit, Identities(matrices, size, size)};
  const Exprs end =
      matrices.is_empty() ? start : IterateWhile(size.Ints({kMaxSweeps}), start, sweep);
  return {end[1] * unit, end[2]};
}

// From the largest down.
Expr SingularValues(const Expr& a) {
  const Expr columns = Orthogonalized(MirroredIf(ProvablyLessEqual(a.dim(-2), a.dim(-1)), a))[0];
  const Expr lengths = ColumnProducts(columns, columns).Op(kSqrt).Squeeze({-2});
  return Sorted(lengths, -1, DiagonalLength(a), true)[0];
}

// The matrix that has the lower triangle of `a` on both sides.
Expr Symmetric(const Expr& a) {
  return Where(Less(RowNumbers(a), ColumnNumbers(a)), Mirrored(a), a);
}

// Once no eigenvalue is negative, they are the singular values.
Exprs Eigenvalues(Call& c) {
  const bool is_upper = c.String("UPLO") == "U" || c.String("UPLO") == "u";
  const Expr a = Symmetric(MirroredIf(is_upper, Matrices(c, "self")));
  const Expr shift = Norm(a, 2, {-2, -1}, true);
  const Expr values = SingularValues(a + Identities(a, a.Size(-1), a.Size(-1)) * shift);
  return {AsGiven(c, (values - shift.Squeeze({-1})).Slice(-1, -1, -kToTheEnd, -1))};
}

// Which of the singular values, along the last axis, count as above 0.
Expr IsSignificant(Call& c, const Expr& a, const Expr& values) {
  const auto tolerance = [&](Arg arg) { return c.As(arg, kFloat64, 0).Unsqueeze({-1}); };
  const Expr absolute = tolerance("atol|tol");
  const double epsilon = c["self"].element() == kFloat64 ? 0x1p-52 : 0x1p-23;
  const Expr usual = Maximum(a.Size(-2), a.Size(-1)).Cast(kFloat64) * epsilon;
  const Expr relative = c.Has("rtol|rcond") || c.Takes("tol")
                            ? tolerance("rtol|rcond")
                            : Where(Less(a.Like(0), absolute), a.Like(0), usual);
  return Less(Maximum(absolute, relative * values.Reduce(kReduceMax, {-1}, true)), values);
}

Expr RankOrPseudoInverse(Call& c) {
  const Expr a = c.Bool("hermitian") ? Symmetric(Matrices(c, "self")) : Matrices(c, "self");
  if (c.name() == "linalg_matrix_rank") {
    return IsSignificant(c, a, SingularValues(a)).Cast(kInt64).Reduce(kReduceSum, {-1}, false);
  }
  const Exprs turned = Orthogonalized(a);
  const Expr squares = ColumnProducts(turned[0], turned[0]).Squeeze({-2});
  const Expr weights = Where(IsSignificant(c, a, squares.Op(kSqrt)), 1 / squares, a.Like(0));
  // ONNX Runtime fuses a Transpose into a MatMul, and then has no kernel for float64.
  return AsGiven(c, turned[1].Op(kMatMul, {Mirrored(turned[0]) * weights.Trailing(1)}));
}

// Along the last two axes. Of no elements it is 0.
Expr NormOfMatrices(const Call& c, Arg order, const Expr& a) {
  if (c.Is(order, TypeKind::kString) && c.String(order) == "fro")
    return Norm(a, 2, {-2, -1}, false);
  if (c.Is(order, TypeKind::kString) || !c.Has(order)) {
    Require(c.String(order, "nuc") == "nuc", "its order is unknown");
    return SingularValues(a.Cast(kFloat64)).Reduce(kReduceSum, {-1}, false).Cast(a.element());
  }
  const double p = std::abs(c.Float(order));
  Require(p == 1 || p == 2 || p == kInfinity, "its order is unknown");
  const Expr candidates = p == 2 ? SingularValues(a.Cast(kFloat64)).Cast(a.element())
                                 : Norm(a, 1, {p == 1 ? -2 : -1}, false);
  return Maximum(Extreme(candidates, c.Float(order) > 0, {-1}, false), a.Like(0));
}

Expr ConditionNumber(Call& c) {
  const Expr a = Matrices(c, "self");
  if (a.is_empty()) return AsGiven(c, a.Like(0)).Fill(BatchShape(a, {}));
  if (!c.Is("p", TypeKind::kString) && std::abs(c.Float("p", 2)) == 2) {
    const Expr values = SingularValues(a);
    const int64_t top = c.Float("p", 2) > 0 ? 0 : -1;
    return AsGiven(c, values.Select(-1, top) / values.Select(-1, -1 - top));
  }
  const Expr product = NormOfMatrices(c, "p", a) * NormOfMatrices(c, "p", UncheckedInverse(a));
  return AsGiven(c, Where(IsNaN(product), a.Like(kInfinity), product));
}

// exp(A) is exp(A / 2^s), squared s times. With a norm of at most 1, 18 terms reach float64.
Expr MatrixExponential(Call& c) {
  constexpr int64_t kTerms = 18;
  const Expr a = Matrices(c, "self");
  const Expr bits = (SumOfAll(a).Op(kLog) / std::numbers::ln2).Op(kCeil);
  const Expr halvings = Where(Less(a.Like(0), bits) & Not(IsInfinite(bits)), bits, a.Like(0));
  const Expr small = a * a.Like(0.5).Op(kPow, {halvings});
  const Expr identities = Identities(a, a.Size(-1), a.Size(-1));
  const auto add_term = [&](const Expr& i, const Exprs& sum) {
    return Exprs{identities + small.Op(kMatMul, {sum[0]}) / (kTerms - i.Cast(kFloat64))};
  };
  const auto square = [&](const Expr& i, const Exprs& x) {
    return Exprs{Where(Less(i.Cast(kFloat64), halvings), x[0].Op(kMatMul, {x[0]}), x[0])};
  };
  const Exprs series = Iterate(a.Ints({kTerms}), {identities}, add_term);
  return AsGiven(c, Iterate(TripsFor(halvings), series, square)[0]);
}

}  // namespace

Expr MatrixNorm(Call& c) {
  const Expr x = c.As("self", c.Dtype("dtype", c["self"].element()));
  const Shape given = c.Ints("dim", 2, {-2, -1});
  const Shape axes = {x.Axis(given[0]), x.Axis(given[1])};
  Require(axes[0] != axes[1], "its two axes are the same");
  Shape order = Sequential(x.rank());
  std::erase_if(order, [&](int64_t axis) { return std::ranges::count(axes, axis) != 0; });
  order.insert(order.end(), axes.begin(), axes.end());
  const Expr norm = NormOfMatrices(c, "ord", x.Transpose(order));
  return c.Bool("keepdim") ? norm.Unsqueeze({std::ranges::min(axes), std::ranges::max(axes)})
                           : norm;
}

void AddSingularValues(Lowerings& table) {
  table.Add("linalg_svdvals", [](Call& c) { return AsGiven(c, SingularValues(Matrices(c, "A"))); });
  table.Add("_linalg_svd",
            [](Call& c) { return Exprs{Expr(), AsGiven(c, SingularValues(Matrices(c, "A")))}; });
  table.Add("linalg_eigvalsh _linalg_eigh", Eigenvalues);
  table.Add("linalg_matrix_rank linalg_pinv pinverse", RankOrPseudoInverse);
  table.AddInFloat32("linalg_matrix_norm", MatrixNorm);
  table.Add("linalg_cond", ConditionNumber);
  table.Add("linalg_matrix_exp", MatrixExponential);
}

}  // namespace tenon::torch
