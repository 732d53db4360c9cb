// LU, Cholesky and QR factors as LAPACK defines them, and what follows from them. Each takes one
// trip for each column, over the whole batch.

#include <algorithm>

#include "passes/torch/lowering/checks.h"
#include "passes/torch/lowering/iteration.h"
#include "passes/torch/lowering/matrices.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// 0, 1, ... with `k` and `other` exchanged.
Expr Exchanged(const Expr& count, const Expr& k, const Expr& other) {
  const Expr places = count.Iota();
  return Where(Equal(places, k), other, Where(Equal(places, other), k, places));
}

// LAPACK's `info`: the number of the first true element, counted from 1, or else 0.
Expr FirstFailure(const Expr& fails) {
  const Expr so_far = fails.Cast(kInt64).Op(kCumSum, {fails.Ints({fails.rank() - 1}).Scalar()});
  const Expr passed = IsZero(so_far).Cast(kInt64).Reduce(kReduceSum, {-1}, false);
  return Remainder(passed + 1, fails.Size(-1).Scalar() + 1).Cast(kInt32);
}

// Where PyTorch raises, the run fails.
Exprs WithInfo(const Call& c, Exprs results, const Expr& info, std::string_view trouble) {
  results[0] = AsGiven(c, results[0]);
  if (c.Bool("check_errors", true)) results[0] = Checked(c, results[0], IsZero(info), trouble);
  results.push_back(info);
  return results;
}

// Both triangles in one matrix, and the row that each row was exchanged with, counted from 1.
struct LuFactors {
  Expr packed;
  Expr pivots;

  Expr diagonal() const { return Diagonal(packed, 0, -2, -1); }
  Expr info() const { return FirstFailure(IsZero(diagonal())); }
};

LuFactors FactorLu(const Expr& matrices) {
  const Expr rows = RowNumbers(matrices);
  const Expr columns = ColumnNumbers(matrices);
  const Expr steps = DiagonalLength(matrices);
  const auto eliminate = [&](const Expr& k, const Exprs& state) {
    const Expr sizes = Where(Less(rows, k), matrices.Like(-1), Abs(ColumnAt(state[0], k)));
    const Expr largest = sizes.Op(kArgMax, {}, {{"axis", matrices.rank() - 2}, {"keepdims", 0}});
    const Expr order = Exchanged(matrices.Size(-2), k, largest).Trailing(1);
    const Expr a = state[0].Op(kGatherElements, {order.Expand(matrices.ShapeOf())},
                               {{"axis", matrices.rank() - 2}});
    const Expr pivot = RowAt(ColumnAt(a, k), k);
    const Expr factors = ColumnAt(a, k) / Where(IsZero(pivot), a.Like(1), pivot);
    const Expr below =
        Where(Less(k, columns), a - factors * RowAt(a, k), Where(Equal(columns, k), factors, a));
    return Exprs{Where(Less(k, rows), below, a),
                 Where(Equal(steps.Iota(), k), largest + 1, state[1])};
  };
  const Expr no_pivots = steps.Like(0).Fill(BatchShape(matrices, {steps}));
  const Exprs factors = Iterate(steps, {matrices, no_pivots}, eliminate);
  return {factors[0], factors[1]};
}

// The row of A that each row of L U is.
Expr PivotOrder(const LuFactors& lu) {
  const Expr size = lu.packed.Size(-2);
  const auto exchange = [&](const Expr& k, const Exprs& order) {
    const Expr places = Exchanged(size, k, lu.pivots.Gather(-1, k.Single()) - 1);
    return Exprs{order[0].Op(kGatherElements, {places}, {{"axis", places.rank() - 1}})};
  };
  const Expr start = size.Iota().Expand(BatchShape(lu.packed, {size}));
  return Iterate(lu.pivots.Size(-1), {start}, exchange)[0];
}

// The P of A = P L U.
Expr PermutationMatrix(const LuFactors& lu) {
  const Expr order = PivotOrder(lu);
  return Equal(RowNumbers(lu.packed), order.Unsqueeze({order.rank() - 1})).Cast(kFloat64);
}

Exprs UnpackLu(const Call& c, const LuFactors& lu) {
  const Expr& a = lu.packed;
  const Expr ones = Where(Equal(RowNumbers(a), ColumnNumbers(a)), a.Like(1), LowerTriangle(a));
  return {AsGiven(c, PermutationMatrix(lu)),
          AsGiven(c, ones.Slice(-1, a.Ints({0}), DiagonalLength(a))),
          AsGiven(c, UpperTriangle(a).Slice(-2, a.Ints({0}), DiagonalLength(a)))};
}

struct TriangleKind {
  bool is_upper = false;
  // Its diagonal counts as all ones.
  bool is_unit = false;
};

// The X of A X = B, by substitution. The other triangle of A is not read.
Expr SolveTriangle(const Expr& a, const Expr& b, TriangleKind kind) {
  const Expr rows = RowNumbers(a);
  const Expr size = a.Size(-1).Scalar();
  const auto substitute = [&](const Expr& i, const Exprs& state) {
    const Expr& x = state[0];
    const Expr k = kind.is_upper ? size - 1 - i : i;
    const Expr solved = kind.is_unit ? RowAt(x, k) : RowAt(x, k) / RowAt(ColumnAt(a, k), k);
    const Expr is_open = kind.is_upper ? Less(rows, k) : Less(k, rows);
    return Exprs{Where(is_open, x - ColumnAt(a, k) * solved, Where(Equal(rows, k), solved, x))};
  };
  return Iterate(size, {b.Expand(BatchShape(a, {a.Ints({1}), a.Ints({1})}))}, substitute)[0];
}

// The X of A X = B, or of A' X = B.
Expr SolveLu(const LuFactors& lu, const Expr& b, bool is_mirrored = false) {
  if (b.is_empty()) return b.Expand(BatchShape(lu.packed, {b.Ints({1}), b.Ints({1})}));
  const Expr order = PivotOrder(lu).Trailing(1).Expand(b.ShapeOf());
  const int64_t axis = order.rank() - 2;
  if (is_mirrored) {
    const Expr a = Mirrored(lu.packed);
    const Expr x = SolveTriangle(a, SolveTriangle(a, b, {}), {.is_upper = true, .is_unit = true});
    return ScatterAlong(x, axis, order, x);
  }
  const Expr ordered = b.Expand(order.ShapeOf()).Op(kGatherElements, {order}, {{"axis", axis}});
  return SolveTriangle(lu.packed, SolveTriangle(lu.packed, ordered, {.is_unit = true}),
                       {.is_upper = true});
}

// To invert or solve, PyTorch factors the transpose, and its `info` counts along that.
LuFactors FactorMirrored(const Expr& a) { return FactorLu(Mirrored(a)); }

// Takes what FactorMirrored gives.
Expr InverseOf(const LuFactors& lu) {
  return Mirrored(SolveLu(lu, Identities(lu.packed, lu.packed.Size(-1), lu.packed.Size(-1))));
}

Expr CheckedInverse(const Call& c, const Expr& a) {
  const LuFactors lu = FactorMirrored(a);
  return Checked(c, InverseOf(lu), IsZero(lu.info()), "a matrix is singular");
}

// B holds vectors if it has the shape of A without its last axis.
bool HoldsVectors(const Call& c, const Expr& a, const Expr& b) {
  if (b.rank() == 1 || b.rank() != a.rank() - 1) return b.rank() == 1;
  if (c.output_type().has_rank()) return c.output_type().rank() == b.rank();
  bool is_same = true;
  for (int64_t axis = 0; axis < b.rank(); ++axis) {
    if (ProvablyDifferent(a.dim(axis), b.dim(axis))) return false;
    is_same &= b.dim(axis).is_number() && a.dim(axis).is_number();
  }
  Require(is_same, "its sizes must tell before run time whether it solves for vectors");
  return true;
}

Exprs SolveSystem(Call& c) {
  const Expr a = Matrices(c, "A");
  Expr given = c.As("B", kFloat64);
  const bool holds_vectors = HoldsVectors(c, a, given);
  if (given.rank() > 1 && given.rank() == a.rank() - 1) {
    const Expr gaps = Abs(given.ShapeOf() - a.ShapeOf().Slice(0, 0, -1));
    const Expr fits = IsZero(gaps.Reduce(kReduceSum, {}, false));
    given = Checked(c, given, holds_vectors ? fits : Not(fits),
                    "solve takes B for vectors at some sizes, and for matrices at others");
  }
  const Expr b = holds_vectors ? given.Trailing(1) : given;
  const bool is_right = !c.Bool("left");
  const LuFactors lu = FactorMirrored(a);
  const Expr x = MirroredIf(is_right, SolveLu(lu, MirroredIf(is_right, b), !is_right));
  return WithInfo(c, {holds_vectors ? x.Squeeze({-1}) : x}, lu.info(), "a matrix is singular");
}

Expr SolveByFactors(Call& c) {
  const LuFactors lu{Matrices(c, "LU|LU_data"), c.As("pivots|LU_pivots", kInt64)};
  const bool is_right = !c.Bool("left", true);
  const Expr b = MirroredIf(is_right, Matrices(c, "B|self"));
  return AsGiven(c, MirroredIf(is_right, SolveLu(lu, b, c.Bool("adjoint") != is_right)));
}

// The first axes of the tensor number the rows of a square matrix, and the others its columns.
Expr SolveTensor(Call& c) {
  Expr a = c.As("self", kFloat64);
  Shape order = Sequential(a.rank());
  for (const int64_t axis : c.Ints("dims")) {
    std::erase(order, a.Axis(axis));
    order.push_back(a.Axis(axis));
  }
  a = a.Transpose(order);
  const int64_t split = c.Takes("ind") ? c.Int("ind") : c["other"].rank();
  Require(split >= 0 && split <= a.rank(), "its operand has too few axes");
  Exprs sizes = a.Sizes();
  std::rotate(sizes.begin(), sizes.begin() + split, sizes.end());
  const Expr inverse = CheckedInverse(c, a.Op(kFlatten, {}, {{"axis", split}}));
  if (c.Takes("ind")) return AsGiven(c, inverse.Reshape(sizes));
  sizes.resize(a.rank() - split);
  return AsGiven(c, MatrixProduct(inverse, c.As("other", kFloat64).Flat()).Reshape(sizes));
}

// The diagonal of U, with a change of sign for each exchange. Its product is the determinant.
Expr SignedDiagonal(const Call& c) {
  const LuFactors lu = FactorLu(Matrices(c, "self"));
  const Expr diagonal = lu.diagonal();
  return Where(Equal(lu.pivots, diagonal.Size(-1).Iota() + 1), diagonal, diagonal.Op(kNeg));
}

Expr ProductOfLast(const Expr& x) { return x.Reduce(kReduceProd, {-1}, false); }

Exprs LogDeterminant(Call& c) {
  const Expr terms = SignedDiagonal(c);
  const Expr sign =
      ProductOfLast(Less(terms.Like(0), terms).Cast(kFloat64) - IsNegative(terms).Cast(kFloat64));
  const Expr size = Abs(terms).Op(kLog).Reduce(kReduceSum, {-1}, false);
  if (c.name() == "logdet") return {AsGiven(c, size + sign.Op(kLog))};
  return {AsGiven(c, sign), AsGiven(c, size)};
}

Exprs FactorCholesky(Call& c) {
  const Expr given = MirroredIf(c.Bool("upper"), Matrices(c, "self"));
  const Expr columns = ColumnNumbers(given);
  const auto eliminate = [&](const Expr& k, const Exprs& state) {
    const Expr& a = state[0];
    const Expr column = ColumnAt(a, k) / RowAt(ColumnAt(a, k), k).Op(kSqrt);
    return Exprs{Where(Less(k, columns), a - column * Mirrored(column),
                       Where(Equal(columns, k), column, a))};
  };
  const Expr lower = LowerTriangle(Iterate(given.Size(-1), {given}, eliminate)[0]);
  const Expr info = FirstFailure(Not(Less(lower.Like(0), Diagonal(lower, 0, -2, -1))));
  return WithInfo(c, {MirroredIf(c.Bool("upper"), lower)}, info,
                  "a matrix is not positive definite");
}

Expr SolveCholesky(Call& c) {
  const Expr lower = MirroredIf(c.Bool("upper"), Matrices(c, "input2|self"));
  const Expr b =
      c.Takes("input2") ? Matrices(c, "self") : Identities(lower, lower.Size(-1), lower.Size(-1));
  return AsGiven(c,
                 SolveTriangle(Mirrored(lower), SolveTriangle(lower, b, {}), {.is_upper = true}));
}

// (I - scale v v') x, where v is 1 in row k, and `column` below that.
Expr Reflected(const Expr& x, const Expr& column, const Expr& scale, const Expr& k) {
  const Expr rows = RowNumbers(x);
  const Expr v = Where(Less(k, rows), column, Equal(rows, k).Cast(kFloat64));
  return x - v * scale * (v * x).Reduce(kReduceSum, {-2}, true);
}

// R with the reflections' vectors below it, and their scales.
Exprs FactorQr(const Expr& matrices) {
  const Expr rows = RowNumbers(matrices);
  const Expr columns = ColumnNumbers(matrices);
  const Expr steps = DiagonalLength(matrices);
  const auto reflect = [&](const Expr& k, const Exprs& state) {
    const Expr& a = state[0];
    const Expr column = ColumnAt(a, k);
    const Expr head = RowAt(column, k);
    const Expr tail =
        Where(Less(k, rows), column * column, a.Like(0)).Reduce(kReduceSum, {-2}, true);
    const Expr length = (head * head + tail).Op(kSqrt);
    const Expr pivot = Where(IsZero(tail), head, Where(HasSignBit(head), length, length.Op(kNeg)));
    const Expr scale = Where(IsZero(tail), tail, (pivot - head) / pivot);
    const Expr v = column / Where(IsZero(tail), a.Like(1), head - pivot);
    const Expr own = Where(Less(k, rows), v, Where(Equal(rows, k), pivot, column));
    return Exprs{
        Where(Less(k, columns), Reflected(a, v, scale, k), Where(Equal(columns, k), own, a)),
        Where(Equal(steps.Iota(), k), scale.Squeeze({-1}), state[1])};
  };
  return Iterate(steps, {matrices, matrices.Like(0).Fill(BatchShape(matrices, {steps}))}, reflect);
}

// Q x, or Q' x.
Expr ApplyReflections(const Expr& packed, const Expr& scales, const Expr& x, bool is_mirrored) {
  const Expr count = scales.Size(-1).Scalar();
  const auto apply = [&](const Expr& i, const Exprs& state) {
    const Expr k = is_mirrored ? i : count - 1 - i;
    return Exprs{Reflected(state[0], ColumnAt(packed, k), ColumnAt(scales, k).Trailing(1), k)};
  };
  return Iterate(count, {x}, apply)[0];
}

Exprs OrthogonalAndUpper(Call& c) {
  const Expr a = Matrices(c, "self");
  const std::string_view mode = c.String("mode", c.Bool("some") ? "reduced" : "complete");
  const Expr inner = mode == "complete" ? a.Size(-2) : DiagonalLength(a);
  const Exprs qr = FactorQr(a);
  const Expr q = mode == "r"
                     ? a.Ints({})
                     : ApplyReflections(qr[0], qr[1], Identities(a, a.Size(-2), inner), false);
  return {AsGiven(c, q), AsGiven(c, UpperTriangle(qr[0]).Slice(-2, a.Ints({0}), inner))};
}

// By squaring.
Expr MatrixPower(Call& c) {
  const int64_t n = c.Int("n");
  Expr square = n < 0 ? CheckedInverse(c, Matrices(c, "self")) : c["self"];
  Expr power;
  for (int64_t rest = n; rest != 0; rest /= 2, square = square.Op(kMatMul, {square})) {
    if (rest % 2 != 0) power = power ? power.Op(kMatMul, {square}) : square;
  }
  return AsGiven(c, power ? power : Identities(square, square.Size(-1), square.Size(-1)));
}

void AddSolvers(Lowerings& table) {
  table.Add("linalg_inv linalg_inv_ex", [](Call& c) {
    const LuFactors lu = FactorMirrored(Matrices(c, "A"));
    return WithInfo(c, {InverseOf(lu)}, lu.info(), "a matrix is singular");
  });
  table.Add("linalg_solve linalg_solve_ex", SolveSystem);
  table.Add("linalg_lu_solve lu_solve", SolveByFactors);
  table.Add("linalg_tensorinv linalg_tensorsolve", SolveTensor);
  table.Add("cholesky_solve cholesky_inverse", SolveCholesky);
  table.Add("linalg_solve_triangular", [](Call& c) {
    const bool is_right = !c.Bool("left");
    const Expr x = SolveTriangle(
        MirroredIf(is_right, Matrices(c, "self")), MirroredIf(is_right, Matrices(c, "B")),
        {.is_upper = c.Bool("upper") != is_right, .is_unit = c.Bool("unitriangular")});
    return AsGiven(c, MirroredIf(is_right, x));
  });
  table.Add("triangular_solve", [](Call& c) {
    const Expr x = SolveTriangle(
        MirroredIf(c.Bool("transpose"), Matrices(c, "A")), Matrices(c, "self"),
        {.is_upper = c.Bool("upper") != c.Bool("transpose"), .is_unit = c.Bool("unitriangular")});
    return Exprs{AsGiven(c, x), c["A"].Expand(BatchShape(x, {x.Ints({1}), x.Ints({1})}))};
  });
}

}  // namespace

Expr UncheckedInverse(const Expr& a) { return InverseOf(FactorMirrored(a)); }

void AddFactorizations(Lowerings& table) {
  AddSolvers(table);
  table.Add("linalg_det", [](Call& c) { return AsGiven(c, ProductOfLast(SignedDiagonal(c))); });
  table.Add("linalg_slogdet logdet", LogDeterminant);
  table.Add("linalg_matrix_power", MatrixPower);
  table.Add("linalg_lu_factor linalg_lu_factor_ex _lu_with_info", [](Call& c) {
    Require(c.Bool("pivot"), "only factors with pivots are supported");
    const LuFactors lu = FactorLu(Matrices(c, "self"));
    const Exprs factors = {AsGiven(c, lu.packed), lu.pivots.Cast(kInt32)};
    if (c.name() == "_lu_with_info") return Exprs{factors[0], factors[1], lu.info()};
    return WithInfo(c, factors, lu.info(), "a matrix is singular");
  });
  table.Add("linalg_lu", [](Call& c) {
    Require(c.Bool("pivot"), "only factors with pivots are supported");
    return UnpackLu(c, FactorLu(Matrices(c, "A")));
  });
  table.Add("lu_unpack", [](Call& c) {
    Exprs factors = UnpackLu(c, {Matrices(c, "LU_data"), c.As("LU_pivots", kInt64)});
    const Expr nothing = AsGiven(c, c["LU_data"].Ints({}));
    if (!c.Bool("unpack_pivots")) factors[0] = nothing;
    if (!c.Bool("unpack_data")) factors[1] = factors[2] = nothing;
    return factors;
  });
  table.Add("cholesky linalg_cholesky linalg_cholesky_ex", FactorCholesky);
  table.Add("qr linalg_qr", OrthogonalAndUpper);
  table.Add("geqrf", [](Call& c) {
    const Exprs qr = FactorQr(Matrices(c, "self"));
    return Exprs{AsGiven(c, qr[0]), AsGiven(c, qr[1])};
  });
  table.Add("linalg_householder_product", [](Call& c) {
    const Expr a = Matrices(c, "input");
    const Expr identities = Identities(a, a.Size(-2), a.Size(-1));
    return AsGiven(c, ApplyReflections(a, c.As("tau", kFloat64), identities, false));
  });
  table.Add("ormqr", [](Call& c) {
    const bool is_right = !c.Bool("left");
    const Expr product = ApplyReflections(Matrices(c, "self"), c.As("input2", kFloat64),
                                          MirroredIf(is_right, Matrices(c, "input3")),
                                          c.Bool("transpose") != is_right);
    return AsGiven(c, MirroredIf(is_right, product));
  });
}

}  // namespace tenon::torch
