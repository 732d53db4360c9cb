#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/support/error.h"

namespace tenon {

class Context;
namespace detail {
struct DimExpr;
struct DimAlgebra;
}  // namespace detail

/// An integer that may be known only at run time: a number, a symbolic expression, or unknown.
///
/// Expressions are canonical polynomials over symbols and over floor division, min, max and
/// broadcast, interned in a Context, so equal polynomials compare by pointer. A symbol stands for a
/// size and is never negative. Arithmetic that overflows or grows too large gives unknown.
class Dim {
 public:
  /// Unknown.
  constexpr Dim() = default;
  /// A number. It may be negative, as an element of Contents can.
  template <std::integral Integer>
  constexpr Dim(Integer value) : value_(static_cast<int64_t>(value)), is_number_(true) {}

  /// Exactly one of these three holds.
  bool is_unknown() const { return !is_number_ && expr_ == nullptr; }
  bool is_number() const { return is_number_; }
  bool is_symbolic() const { return expr_ != nullptr; }
  /// Throws IrError unless this is a number: an unknown size is never mistaken for one.
  int64_t number(Caller at = Caller::current()) const {
    if (!is_number_) [[unlikely]] {
      ThrowNotANumber(at);
    }
    return value_;
  }
  /// The name if this is one bare symbol, otherwise empty.
  std::string_view symbol() const;
  /// Every symbol that the expression mentions, each once.
  std::vector<Dim> Symbols() const;
  /// Whether it mentions a symbol that inference made up for a size with no name ("$12_0").
  bool has_generated_symbol() const;

  /// Bounds that hold for all values of the symbols. INT64_MIN and INT64_MAX mean unbounded.
  int64_t lower_bound() const;
  int64_t upper_bound() const;

  /// Provably equal. An unknown equals nothing, not even itself, and `!=` proves nothing.
  friend bool operator==(Dim a, Dim b) { return !a.is_unknown() && a.IsSameAs(b); }
  /// The same representation: here two unknowns are the same.
  bool IsSameAs(Dim other) const {
    return expr_ == other.expr_ && value_ == other.value_ && is_number_ == other.is_number_;
  }
  /// Consistent with IsSameAs.
  uint64_t Hash() const;

 private:
  friend struct detail::DimAlgebra;
  [[noreturn]] void ThrowNotANumber(Caller at) const;

  const detail::DimExpr* expr_ = nullptr;
  int64_t value_ = 0;
  bool is_number_ = false;
};

/// Unknown if an operand is, except where the result does not depend on it.
Dim operator+(Dim a, Dim b);
Dim operator-(Dim a, Dim b);
Dim operator-(Dim a);
Dim operator*(Dim a, Dim b);
/// Rounds down. Unknown for a divisor of 0; a symbolic divisor is taken not to be 0.
Dim FloorDiv(Dim a, Dim b);
/// The same, rounding up.
Dim CeilDiv(Dim a, Dim b);
/// The remainder of FloorDiv.
Dim Mod(Dim a, Dim b);
/// The `q` with `a == q * b` for all values of the symbols, if there is one.
std::optional<Dim> ExactDiv(Dim a, Dim b);
/// The smaller or the larger, as an expression where that depends on the symbols.
Dim Min(Dim a, Dim b);
Dim Max(Dim a, Dim b);
/// The size that broadcasting gives: `b` where `a` is 1, otherwise `a`. Unknown for two numbers
/// that do not broadcast.
Dim Broadcast(Dim a, Dim b);

/// Whether `a <= b` for all values of the symbols.
bool ProvablyLessEqual(Dim a, Dim b);
/// Whether `a != b` for all values of the symbols.
bool ProvablyDifferent(Dim a, Dim b);
/// The sizes whose product this is, up to a constant: {batch, seq} for 4*batch*seq. A sum is its
/// own only factor.
std::vector<Dim> Factors(Dim dim);
/// The value when `value_of(name, data)` gives each symbol's.
Dim Substitute(Dim dim, Dim (*value_of)(std::string_view symbol, void* data), void* data);
/// The same with any callable, `Dim(std::string_view symbol)`.
template <std::invocable<std::string_view> ValueOf>
Dim Substitute(Dim dim, ValueOf value_of) {
  const auto call = [](std::string_view symbol, void* data) -> Dim {
    return (*static_cast<ValueOf*>(data))(symbol);
  };
  return Substitute(dim, call, &value_of);
}

/// "4", "?", "batch", "2*seq+1", "floordiv(h+1,2)". A symbol that is no identifier is quoted.
std::string ToString(Dim dim);
/// Reads what ToString wrote from the front of `text`, and advances past it. Spaces are allowed.
std::optional<Dim> ConsumeDim(Context& context, std::string_view& text);

}  // namespace tenon
