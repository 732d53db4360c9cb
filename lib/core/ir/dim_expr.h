#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "tenon/ir/dim.h"

namespace tenon::detail {

inline constexpr int64_t kUnboundedBelow = std::numeric_limits<int64_t>::min();
inline constexpr int64_t kUnboundedAbove = std::numeric_limits<int64_t>::max();

// A coefficient times a product of atoms, sorted by their text.
struct DimTerm {
  int64_t coefficient = 0;
  absl::InlinedVector<const DimExpr*, 3> atoms;
};

// Canonical: terms in graded lexicographic order with the constant last, none of them zero.
using Polynomial = absl::InlinedVector<DimTerm, 2>;

// An atom (every kind but kSum) or a polynomial over atoms. Interned by its text.
struct DimExpr {
  enum class Kind : uint8_t { kSymbol, kFloorDiv, kMin, kMax, kBroadcast, kSum };

  Kind kind = Kind::kSymbol;
  std::string symbol;
  std::vector<Dim> arguments;
  Polynomial terms;

  // Derived when it is interned.
  std::string text;
  int64_t lower = 0;
  int64_t upper = kUnboundedAbove;
  bool has_generated_symbol = false;
  Context* context = nullptr;
};

struct DimAlgebra {
  // Null for a number or unknown.
  static const DimExpr* Expr(Dim dim) { return dim.expr_; }
  static Dim Of(const DimExpr* expr) {
    Dim dim;
    dim.expr_ = expr;
    return dim;
  }
};

// Unknown if the expression is too long.
Dim InternDim(Context& context, DimExpr expr);
// `dim` must not be unknown.
Polynomial ToPolynomial(Dim dim);
// Takes terms in any order.
Dim FromPolynomial(Polynomial terms);

std::string SpellDim(const DimExpr& expr);
void SetBounds(DimExpr& expr);
// `divisor` must be positive.
inline int64_t FloorDivide(int64_t dividend, int64_t divisor) {
  return dividend / divisor - (dividend % divisor < 0 ? 1 : 0);
}

}  // namespace tenon::detail
