#pragma once

// Batches of matrices, for the lowerings of linear algebra. Those compute in float64.

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

inline Expr Matrices(const Call& c, Arg arg) {
  Require(c[arg].is_float() && c[arg].rank() >= 2, "it needs matrices of floats");
  return c.As(arg, ElementType::kFloat64);
}

// In the type of the first argument.
inline Expr AsGiven(const Call& c, const Expr& x) { return x.Cast(c["self"].element()); }

inline Expr Mirrored(const Expr& a) { return a.SwapAxes(-2, -1); }
inline Expr MirroredIf(bool mirrors, const Expr& a) { return mirrors ? Mirrored(a) : a; }

// The number of each element's row and column, to be broadcast.
inline Expr RowNumbers(const Expr& a) { return a.Size(-2).Iota().Trailing(1); }
inline Expr ColumnNumbers(const Expr& a) { return a.Size(-1).Iota(); }
inline Expr DiagonalLength(const Expr& a) { return Minimum(a.Size(-2), a.Size(-1)); }

// They keep their axis, with size 1.
inline Expr RowAt(const Expr& a, const Expr& k) { return a.Gather(-2, k.Single()); }
inline Expr ColumnAt(const Expr& a, const Expr& k) { return a.Gather(-1, k.Single()); }

// The shape of the batch, followed by these sizes.
inline Expr BatchShape(const Expr& a, const Exprs& last) {
  Exprs sizes = a.Sizes();
  sizes.resize(a.Axis(-2));
  sizes.insert(sizes.end(), last.begin(), last.end());
  return sizes.empty() ? a.Ints({}) : Concat(sizes);
}

// One for each matrix of `a`.
inline Expr Identities(const Expr& a, const Expr& rows, const Expr& columns) {
  return Equal(rows.Iota().Trailing(1), columns.Iota())
      .Cast(a.element())
      .Expand(BatchShape(a, {rows, columns}));
}

// With zeros below, or above, the diagonal.
inline Expr UpperTriangle(const Expr& a) {
  return Where(LessOrEqual(RowNumbers(a), ColumnNumbers(a)), a, a.Like(0));
}
inline Expr LowerTriangle(const Expr& a) {
  return Where(LessOrEqual(ColumnNumbers(a), RowNumbers(a)), a, a.Like(0));
}

// Not finite for a singular matrix.
Expr UncheckedInverse(const Expr& a);

}  // namespace tenon::torch
