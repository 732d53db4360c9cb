// Bounds and comparisons of symbolic sizes, and the operations that choose among sizes.

#include <algorithm>

#include "lib/core/ir/dim_expr.h"

namespace tenon {

using detail::DimAlgebra;
using detail::DimExpr;
using detail::DimTerm;
using detail::kUnboundedAbove;
using detail::kUnboundedBelow;
using Kind = DimExpr::Kind;

namespace {

struct Interval {
  int64_t lower;
  int64_t upper;
};

bool IsUnbounded(int64_t bound) { return bound == kUnboundedBelow || bound == kUnboundedAbove; }

int64_t MultiplyBounds(int64_t a, int64_t b) {
  int64_t product = 0;
  if (a == 0 || b == 0) return 0;
  if (!IsUnbounded(a) && !IsUnbounded(b) && !__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) == (b < 0) ? kUnboundedAbove : kUnboundedBelow;
}

int64_t AddBounds(int64_t a, int64_t b, int64_t unbounded) {
  int64_t sum = 0;
  return IsUnbounded(a) || IsUnbounded(b) || __builtin_add_overflow(a, b, &sum) ? unbounded : sum;
}

Interval BoundsOfSum(const DimExpr& expr) {
  Interval sum = {0, 0};
  for (const DimTerm& term : expr.terms) {
    Interval product = {term.coefficient, term.coefficient};
    for (const DimExpr* atom : term.atoms) {
      const auto [lower, upper] = std::minmax(
          {MultiplyBounds(product.lower, atom->lower), MultiplyBounds(product.lower, atom->upper),
           MultiplyBounds(product.upper, atom->lower), MultiplyBounds(product.upper, atom->upper)});
      product = {lower, upper};
    }
    sum = {AddBounds(sum.lower, product.lower, kUnboundedBelow),
           AddBounds(sum.upper, product.upper, kUnboundedAbove)};
  }
  return sum;
}

Interval BoundsOfFloorDiv(Dim a, Dim b) {
  if (b.is_number()) {
    const auto divide = [&](int64_t bound) {
      return IsUnbounded(bound) ? bound : detail::FloorDivide(bound, b.number());
    };
    return {divide(a.lower_bound()), divide(a.upper_bound())};
  }
  if (b.lower_bound() < 0) return {kUnboundedBelow, kUnboundedAbove};
  return {std::min<int64_t>(a.lower_bound(), 0), std::max<int64_t>(a.upper_bound(), 0)};
}

Interval BoundsOfChoice(const DimExpr& expr) {
  Interval all = {expr.arguments[0].lower_bound(), expr.arguments[0].upper_bound()};
  for (const Dim argument : expr.arguments) {
    all.lower = expr.kind == Kind::kMax ? std::max(all.lower, argument.lower_bound())
                                        : std::min(all.lower, argument.lower_bound());
    all.upper = expr.kind == Kind::kMin ? std::min(all.upper, argument.upper_bound())
                                        : std::max(all.upper, argument.upper_bound());
  }
  if (expr.kind == Kind::kBroadcast) all.lower = std::max<int64_t>(all.lower, 0);
  return all;
}

// Where the bounds do not decide it, replaces one atom by the cases that it stands for.
bool ProvablyNonNegative(Dim dim, int depth) {
  if (dim.lower_bound() >= 0) return true;
  if (!dim.is_symbolic() || dim.upper_bound() < 0 || depth == 0) return false;
  for (const DimTerm& term : detail::ToPolynomial(dim)) {
    if (term.atoms.size() != 1 || term.atoms[0]->kind == Kind::kSymbol) continue;
    const DimExpr& atom = *term.atoms[0];
    const int64_t factor = term.coefficient;
    const Dim rest = dim - DimAlgebra::Of(&atom) * factor;
    if (atom.kind == Kind::kFloorDiv) {
      // x-k+1 <= k*floordiv(x,k) <= x, and an integer above -1 is at least 0.
      const Dim x = atom.arguments[0];
      const Dim k = atom.arguments[1];
      if (!k.is_number()) continue;
      return ProvablyNonNegative(rest * k + (factor > 0 ? x - k + 1 : x) * factor + k - 1,
                                 depth - 1);
    }
    const auto holds = [&](Dim argument) {
      return ProvablyNonNegative(rest + argument * factor, depth - 1);
    };
    const bool one_suffices = atom.kind == (factor > 0 ? Kind::kMax : Kind::kMin);
    return one_suffices ? std::ranges::any_of(atom.arguments, holds)
                        : std::ranges::all_of(atom.arguments, holds);
  }
  return false;
}

// min, max and broadcast are associative, commutative and idempotent, so each is a set of sizes.
// `absorbs(a, b)` says that b adds nothing beside a.
Dim Choose(Kind kind, Dim a, Dim b, bool (*absorbs)(Dim, Dim)) {
  if (absorbs(a, b)) return a;
  if (absorbs(b, a)) return b;
  if (a.is_unknown() || b.is_unknown() || (a.is_number() && b.is_number())) return {};
  std::vector<Dim> set;
  const auto add = [&](Dim dim) {
    if (std::ranges::any_of(set, [&](Dim kept) { return absorbs(kept, dim); })) return;
    std::erase_if(set, [&](Dim kept) { return absorbs(dim, kept); });
    set.push_back(dim);
  };
  Context* context = nullptr;
  for (const Dim side : {a, b}) {
    const DimExpr* expr = DimAlgebra::Expr(side);
    if (expr != nullptr) context = expr->context;
    if (expr != nullptr && expr->kind == kind) {
      std::ranges::for_each(expr->arguments, add);
    } else {
      add(side);
    }
  }
  if (set.size() == 1) return set[0];
  std::ranges::sort(set, {}, [](Dim dim) { return ToString(dim); });
  return InternDim(*context, DimExpr{.kind = kind, .arguments = std::move(set)});
}

// Whether `part` is min(whole, n) for an n of at least 1, as when a table is cut to a length. It is
// 1 or `whole`, or the two do not broadcast.
bool IsCapped(Dim part, Dim whole) {
  const DimExpr* expr = DimAlgebra::Expr(part);
  return expr != nullptr && expr->kind == Kind::kMin &&
         std::ranges::count(expr->arguments, whole) == 1 &&
         std::ranges::all_of(expr->arguments,
                             [whole](Dim cap) { return cap == whole || cap.lower_bound() >= 1; });
}

}  // namespace

void detail::SetBounds(DimExpr& expr) {
  if (expr.kind == Kind::kSymbol) return;
  const Interval bounds = expr.kind == Kind::kSum ? BoundsOfSum(expr)
                          : expr.kind == Kind::kFloorDiv
                              ? BoundsOfFloorDiv(expr.arguments[0], expr.arguments[1])
                              : BoundsOfChoice(expr);
  expr.lower = bounds.lower;
  expr.upper = bounds.upper;
}

int64_t Dim::lower_bound() const {
  return is_number_ ? value_ : expr_ != nullptr ? expr_->lower : kUnboundedBelow;
}

int64_t Dim::upper_bound() const {
  return is_number_ ? value_ : expr_ != nullptr ? expr_->upper : kUnboundedAbove;
}

bool ProvablyLessEqual(Dim a, Dim b) {
  constexpr int kCaseDepth = 4;
  if (a == b || a.upper_bound() <= b.lower_bound()) return true;
  return (a.is_symbolic() || b.is_symbolic()) && ProvablyNonNegative(b - a, kCaseDepth);
}

bool ProvablyDifferent(Dim a, Dim b) {
  if (a.is_number() && b.is_number()) return a.number() != b.number();
  if (a.is_unknown() || b.is_unknown() || a == b) return false;
  return a.upper_bound() < b.lower_bound() || b.upper_bound() < a.lower_bound() ||
         ProvablyLessEqual(1, b - a) || ProvablyLessEqual(1, a - b);
}

Dim Min(Dim a, Dim b) { return Choose(Kind::kMin, a, b, ProvablyLessEqual); }

Dim Max(Dim a, Dim b) {
  return Choose(Kind::kMax, a, b, [](Dim x, Dim y) { return ProvablyLessEqual(y, x); });
}

Dim Broadcast(Dim a, Dim b) {
  return Choose(Kind::kBroadcast, a, b, [](Dim x, Dim y) {
    // A size that is never 1 is the result, or the broadcast fails.
    const bool is_never_one = x == 0 || x.lower_bound() > 1;
    return x == y || y == 1 || (is_never_one && !y.is_number()) || IsCapped(y, x);
  });
}

}  // namespace tenon
