#include "lib/onnx/shapes/wrapping.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "lib/core/ir/dim_expr.h"

namespace tenon::onnx::shapes {
namespace {

using detail::DimExpr;

// One of the limits in docs/reference/shapes.md. The sum of two such sizes still fits in an int32.
constexpr double kLongestAxis = 0x1p30 - 1;

// A bound on the absolute value, where `only` is the longest axis and each other symbol is 1.
// Without `only`, every symbol is the longest axis.
double MagnitudeOf(Dim dim, Dim only = {}) {
  const DimExpr* expr = detail::DimAlgebra::Expr(dim);
  if (expr == nullptr) return std::abs(static_cast<double>(dim.number()));
  if (expr->kind == DimExpr::Kind::kSymbol) {
    return only.is_unknown() || only == dim ? kLongestAxis : 1;
  }
  double bound = 0;
  if (expr->kind == DimExpr::Kind::kFloorDiv) {
    const Dim divisor = expr->arguments[1];
    bound = std::ceil(MagnitudeOf(expr->arguments[0], only) /
                      (divisor.is_number() ? MagnitudeOf(divisor) : 1));
  } else {
    for (const Dim choice : expr->arguments) bound = std::max(bound, MagnitudeOf(choice, only));
  }
  for (const detail::DimTerm& term : expr->terms) {
    double product = MagnitudeOf(term.coefficient);
    for (const DimExpr* atom : term.atoms)
      product *= MagnitudeOf(detail::DimAlgebra::Of(atom), only);
    bound += product;
  }
  if (expr->lower == detail::kUnboundedBelow || expr->upper == detail::kUnboundedAbove)
    return bound;
  return std::min(bound, std::max(MagnitudeOf(expr->lower), MagnitudeOf(expr->upper)));
}

// Different sizes multiply to a count of elements, which memory keeps small. What does wrap is a
// power of one size, or a large factor such as a hash has.
bool FitsInt64(Dim value) {
  constexpr double kLimit = 0x1p63;
  if (value.is_number() || MagnitudeOf(value) < kLimit) return true;
  return std::ranges::all_of(value.Symbols(),
                             [&](Dim symbol) { return MagnitudeOf(value, symbol) < kLimit; });
}

bool FitsInt32(Dim value, std::initializer_list<Dim> held) {
  constexpr int64_t kHighest = std::numeric_limits<int32_t>::max();
  const auto is_capped = [&](Dim side) {
    return side.upper_bound() <= kHighest ||
           std::ranges::any_of(held, [&](Dim cap) { return ProvablyLessEqual(side, cap); });
  };
  return MagnitudeOf(value) <= kHighest || (is_capped(value) && is_capped(-value));
}

}  // namespace

Dim Fit(Dim value, ElementType type, std::initializer_list<Dim> held) {
  if (value.is_unknown() || std::ranges::count(held, value) > 0) return value;
  if (type == ElementType::kInt32 && value.is_symbolic()) {
    return FitsInt32(value, held) ? value : Dim();
  }
  if (!FitsInt64(value)) return {};
  if (type == ElementType::kInt64) return value;
  const int bits =
      type == ElementType::kBool ? 1 : BitWidth(type) - (IsSignedInteger(type) ? 1 : 0);
  const int64_t highest =
      bits >= 63 ? std::numeric_limits<int64_t>::max() : (int64_t{1} << bits) - 1;
  const int64_t lowest = IsSignedInteger(type) ? -highest - 1 : 0;
  return value.lower_bound() >= lowest && value.upper_bound() <= highest ? value : Dim();
}

}  // namespace tenon::onnx::shapes
