// Polynomial arithmetic on symbolic sizes.

#include "tenon/ir/dim.h"

#include <algorithm>
#include <numeric>

#include "lib/core/ir/context_state.h"
#include "lib/core/ir/dim_expr.h"
#include "lib/core/ir/hash.h"
#include "lib/core/support/access.h"
#include "lib/core/support/limits.h"

namespace tenon {

using detail::DimAlgebra;
using detail::DimExpr;
using detail::DimTerm;
using detail::FromPolynomial;
using detail::Polynomial;
using detail::ToPolynomial;
using Kind = DimExpr::Kind;

namespace {

bool AtomBefore(const DimExpr* a, const DimExpr* b) { return a != b && a->text < b->text; }

bool TermBefore(const DimTerm& a, const DimTerm& b) {
  if (a.atoms.size() != b.atoms.size()) return a.atoms.size() > b.atoms.size();
  return std::ranges::lexicographical_compare(a.atoms, b.atoms, AtomBefore);
}

std::optional<DimTerm> DivideTerm(DimTerm dividend, const DimTerm& divisor) {
  if (dividend.coefficient == detail::kUnboundedBelow && divisor.coefficient == -1) return {};
  if (dividend.coefficient % divisor.coefficient != 0) return {};
  dividend.coefficient /= divisor.coefficient;
  for (const DimExpr* atom : divisor.atoms) {
    auto* const found = std::ranges::find(dividend.atoms, atom);
    if (found == dividend.atoms.end()) return {};
    dividend.atoms.erase(found);
  }
  return dividend;
}

Dim MultiplyOut(Dim a, Dim b) {
  Polynomial terms;
  const Polynomial right = ToPolynomial(b);
  for (const DimTerm& x : ToPolynomial(a)) {
    for (const DimTerm& y : right) {
      DimTerm& product = terms.emplace_back();
      if (__builtin_mul_overflow(x.coefficient, y.coefficient, &product.coefficient)) return {};
      std::ranges::merge(x.atoms, y.atoms, std::back_inserter(product.atoms), AtomBefore);
    }
  }
  return FromPolynomial(std::move(terms));
}

Dim MakeFloorDiv(Dim a, Dim b) {
  const DimExpr* any = a.is_symbolic() ? DimAlgebra::Expr(a) : DimAlgebra::Expr(b);
  return InternDim(*any->context, DimExpr{.kind = Kind::kFloorDiv, .arguments = {a, b}});
}

// floordiv(rest + constant, divisor), where no coefficient of `rest` is a multiple of the divisor
// and the constant is in [0, divisor).
Dim FloorDivRemainder(Polynomial rest, int64_t constant, int64_t divisor) {
  int64_t common = divisor;
  for (const DimTerm& term : rest) common = std::gcd(common, term.coefficient % divisor);
  for (DimTerm& term : rest) term.coefficient /= common;
  constant /= common;
  divisor /= common;

  // floordiv(floordiv(x, k) + c, d) == floordiv(x + c*k, k*d)
  if (rest.size() == 1 && rest[0].coefficient == 1 && rest[0].atoms.size() == 1) {
    const DimExpr& inner = *rest[0].atoms[0];
    if (inner.kind == Kind::kFloorDiv && inner.arguments[1].is_number()) {
      const Dim k = inner.arguments[1];
      return FloorDiv(inner.arguments[0] + k * constant, k * divisor);
    }
  }
  const Dim dividend = FromPolynomial(std::move(rest)) + constant;
  return dividend.is_unknown() ? Dim() : MakeFloorDiv(dividend, divisor);
}

Dim FloorDivByNumber(Dim a, int64_t divisor) {
  Polynomial whole;
  Polynomial rest;
  int64_t constant = 0;
  for (DimTerm& term : ToPolynomial(a)) {
    if (term.atoms.empty()) {
      whole.push_back({detail::FloorDivide(term.coefficient, divisor), {}});
      constant = term.coefficient % divisor;
      if (constant < 0) constant += divisor;
    } else if (term.coefficient % divisor == 0) {
      term.coefficient /= divisor;
      whole.push_back(std::move(term));
    } else {
      rest.push_back(std::move(term));
    }
  }
  const Dim quotient = FromPolynomial(std::move(whole));
  return rest.empty() ? quotient : quotient + FloorDivRemainder(std::move(rest), constant, divisor);
}

void CollectSymbols(const DimExpr* expr, std::vector<Dim>& symbols) {
  if (expr == nullptr) return;
  const Dim self = DimAlgebra::Of(expr);
  if (expr->kind == Kind::kSymbol && std::ranges::find(symbols, self) == symbols.end()) {
    symbols.push_back(self);
  }
  for (const Dim argument : expr->arguments) CollectSymbols(DimAlgebra::Expr(argument), symbols);
  for (const DimTerm& term : expr->terms) {
    for (const DimExpr* atom : term.atoms) CollectSymbols(atom, symbols);
  }
}

}  // namespace

Dim detail::InternDim(Context& context, DimExpr expr) {
  expr.text = SpellDim(expr);
  if (expr.kind != Kind::kSymbol && expr.text.size() > kMaxDimText) return {};
  ContextState& state = detail::Access::state(context);
  if (const auto found = state.dim_index.find(expr.text); found != state.dim_index.end()) {
    return DimAlgebra::Of(found->second);
  }
  SetBounds(expr);
  if (expr.lower == expr.upper) return expr.lower;
  expr.context = &context;
  expr.has_generated_symbol = expr.symbol.starts_with('$');
  for (const Dim argument : expr.arguments) {
    expr.has_generated_symbol |= argument.has_generated_symbol();
  }
  for (const DimTerm& term : expr.terms) {
    for (const DimExpr* atom : term.atoms) expr.has_generated_symbol |= atom->has_generated_symbol;
  }
  const DimExpr& stored = state.dims.emplace_back(std::move(expr));
  state.dim_index.emplace(stored.text, &stored);
  return DimAlgebra::Of(&stored);
}

Polynomial detail::ToPolynomial(Dim dim) {
  const DimExpr* expr = DimAlgebra::Expr(dim);
  if (expr == nullptr) return dim == 0 ? Polynomial{} : Polynomial{{dim.number(), {}}};
  return expr->kind == Kind::kSum ? expr->terms : Polynomial{{1, {expr}}};
}

Dim detail::FromPolynomial(Polynomial terms) {
  std::ranges::sort(terms, TermBefore);
  Polynomial merged;
  for (DimTerm& term : terms) {
    if (merged.empty() || merged.back().atoms != term.atoms) {
      merged.push_back(std::move(term));
    } else if (int64_t& sum = merged.back().coefficient;
               __builtin_add_overflow(sum, term.coefficient, &sum)) {
      return {};
    }
    if (merged.back().coefficient == 0) merged.pop_back();
  }
  if (merged.empty()) return 0;
  const DimTerm& leading = merged.front();
  if (leading.atoms.empty()) return leading.coefficient;
  if (merged.size() == 1 && leading.coefficient == 1 && leading.atoms.size() == 1) {
    return DimAlgebra::Of(leading.atoms[0]);
  }
  // The text of such a term could not be read back: its magnitude is no int64.
  if (std::ranges::count(merged, kUnboundedBelow, &DimTerm::coefficient) != 0) return {};
  Context& context = *leading.atoms[0]->context;
  return InternDim(context, DimExpr{.kind = Kind::kSum, .terms = std::move(merged)});
}

void Dim::ThrowNotANumber(Caller at) const {
  throw IrError("the size " + ToString(*this) + " was read as a number", at);
}

std::string_view Dim::symbol() const {
  return expr_ != nullptr ? std::string_view(expr_->symbol) : "";
}

std::vector<Dim> Dim::Symbols() const {
  std::vector<Dim> symbols;
  CollectSymbols(expr_, symbols);
  return symbols;
}

bool Dim::has_generated_symbol() const { return expr_ != nullptr && expr_->has_generated_symbol; }

uint64_t Dim::Hash() const {
  return MixHash(static_cast<uint64_t>(value_) * 2 + is_number_, expr_);
}

Dim operator+(Dim a, Dim b) {
  if (a.is_number() && b.is_number()) {
    int64_t sum = 0;
    return __builtin_add_overflow(a.number(), b.number(), &sum) ? Dim() : Dim(sum);
  }
  if (a.is_unknown() || b.is_unknown()) return {};
  if (a == 0 || b == 0) return a == 0 ? b : a;
  Polynomial terms = ToPolynomial(a);
  for (DimTerm& term : ToPolynomial(b)) terms.push_back(std::move(term));
  return FromPolynomial(std::move(terms));
}

Dim operator-(Dim a) { return a * -1; }
Dim operator-(Dim a, Dim b) { return a == b ? 0 : a + -b; }

Dim operator*(Dim a, Dim b) {
  if (a.is_number() && b.is_number()) {
    int64_t product = 0;
    return __builtin_mul_overflow(a.number(), b.number(), &product) ? Dim() : Dim(product);
  }
  if (a == 0 || b == 0) return 0;
  if (a.is_unknown() || b.is_unknown()) return {};
  if (a == 1 || b == 1) return a == 1 ? b : a;
  if (a.is_number()) std::swap(a, b);
  const DimExpr* left = DimAlgebra::Expr(a);
  const auto [product, is_new] =
      detail::Access::state(*left->context)
          .dim_products.try_emplace({left, DimAlgebra::Expr(b), b.is_number() ? b.number() : 0});
  if (is_new) product->second = MultiplyOut(a, b);
  return product->second;
}

std::optional<Dim> ExactDiv(Dim a, Dim b) {
  if (a.is_unknown() || b.is_unknown() || b == 0) return std::nullopt;
  if (a == b) return 1;
  // Long division: each step cancels the leading term.
  const DimTerm leading = ToPolynomial(b).front();
  Dim quotient = 0;
  while (a != 0) {
    const std::optional<DimTerm> term = DivideTerm(ToPolynomial(a).front(), leading);
    if (!term) return std::nullopt;
    const Dim step = FromPolynomial({*term});
    quotient = quotient + step;
    a = a - step * b;
    if (a.is_unknown() || quotient.is_unknown()) return std::nullopt;
  }
  return quotient;
}

Dim FloorDiv(Dim a, Dim b) {
  if (a.is_unknown() || b.is_unknown() || b == 0) return {};
  if (!b.is_number()) {
    const std::optional<Dim> exact = ExactDiv(a, b);
    return exact ? *exact : MakeFloorDiv(a, b);
  }
  if (b.number() < 0) return FloorDiv(-a, -b);
  if (a.is_number()) return detail::FloorDivide(a.number(), b.number());
  return b == 1 ? a : FloorDivByNumber(a, b.number());
}

Dim CeilDiv(Dim a, Dim b) {
  if (b.upper_bound() <= 0) return b == 0 || b.lower_bound() == 0 ? Dim() : CeilDiv(-a, -b);
  if (a.is_number() && b.is_number()) return -FloorDiv(-a, b);
  return b.lower_bound() >= 0 ? FloorDiv(a + b - 1, b) : -FloorDiv(-a, b);
}

Dim Mod(Dim a, Dim b) { return a - b * FloorDiv(a, b); }

std::vector<Dim> Factors(Dim dim) {
  if (!dim.is_symbolic()) return {};
  const Polynomial terms = ToPolynomial(dim);
  if (terms.size() > 1) return {dim};
  std::vector<Dim> factors;
  for (const DimExpr* atom : terms[0].atoms) factors.push_back(DimAlgebra::Of(atom));
  return factors;
}

Dim Substitute(Dim dim, Dim (*value_of)(std::string_view symbol, void* data), void* data) {
  const DimExpr* expr = DimAlgebra::Expr(dim);
  if (expr == nullptr) return dim;
  if (expr->kind == Kind::kSymbol) return value_of(expr->symbol, data);
  if (expr->kind == Kind::kSum) {
    Dim sum = 0;
    for (const DimTerm& term : expr->terms) {
      Dim product = term.coefficient;
      for (const DimExpr* atom : term.atoms) {
        product = product * Substitute(DimAlgebra::Of(atom), value_of, data);
      }
      sum = sum + product;
    }
    return sum;
  }
  const auto combine = expr->kind == Kind::kFloorDiv ? FloorDiv
                       : expr->kind == Kind::kMin    ? Min
                       : expr->kind == Kind::kMax    ? Max
                                                     : Broadcast;
  Dim result = Substitute(expr->arguments[0], value_of, data);
  for (size_t i = 1; i < expr->arguments.size(); ++i) {
    result = combine(result, Substitute(expr->arguments[i], value_of, data));
  }
  return result;
}

}  // namespace tenon
