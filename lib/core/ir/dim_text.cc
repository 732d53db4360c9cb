// The spelling of symbolic sizes.

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <charconv>

#include "lib/core/ir/dim_expr.h"
#include "lib/core/support/limits.h"
#include "lib/core/support/scanner.h"
#include "lib/core/support/strings.h"
#include "tenon/ir/context.h"

namespace tenon {

using detail::DimExpr;
using Kind = DimExpr::Kind;

namespace {

struct Function {
  Kind kind;
  std::string_view name;
  Dim (*combine)(Dim, Dim);
};

constexpr Function kFunctions[] = {{Kind::kFloorDiv, "floordiv", FloorDiv},
                                   {Kind::kMin, "min", Min},
                                   {Kind::kMax, "max", Max},
                                   {Kind::kBroadcast, "broadcast", Broadcast}};

size_t IdentifierLength(std::string_view text) {
  if (text.empty() || absl::ascii_isdigit(text[0])) return 0;
  const auto is_part = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '$'; };
  return std::ranges::find_if_not(text, is_part) - text.begin();
}

class DimReader {
 public:
  DimReader(Context& context, std::string_view text)
      : context_(context), in_(text, Spacing::kWithinLine) {}

  size_t length_read() const { return in_.EndOfLastToken(); }

  std::optional<Dim> Sum(size_t depth) {
    std::optional<Dim> sum = Product(depth);
    while (sum) {
      const bool subtracts = in_.Consume('-');
      if (!subtracts && !in_.Consume('+')) break;
      const std::optional<Dim> term = Product(depth);
      sum = term ? std::optional(subtracts ? *sum - *term : *sum + *term) : std::nullopt;
    }
    return sum;
  }

 private:
  std::optional<Dim> Product(size_t depth) {
    std::optional<Dim> product = Factor(depth);
    while (product && in_.Consume('*')) {
      const std::optional<Dim> factor = Factor(depth);
      product = factor ? std::optional(*product * *factor) : std::nullopt;
    }
    return product;
  }

  std::optional<Dim> Factor(size_t depth) {
    if (depth > kMaxNestingDepth) return std::nullopt;
    const std::string_view rest = in_.rest();
    int64_t number = 0;
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
    if (error == std::errc()) {
      in_.Advance(end - rest.data());
      return number;
    }
    if (in_.Consume('?')) return Dim();
    if (in_.Consume('-')) {
      const std::optional<Dim> negated = Factor(depth + 1);
      return negated ? std::optional(-*negated) : std::nullopt;
    }
    if (in_.Consume('(')) {
      const std::optional<Dim> inner = Sum(depth + 1);
      return in_.Consume(')') ? inner : std::nullopt;
    }
    if (const std::optional<std::string> quoted = in_.TakeQuoted()) {
      return context_.Symbol(*quoted);
    }
    const std::string_view name = in_.Take(IdentifierLength(rest));
    if (name.empty()) return std::nullopt;
    const Function* function = std::ranges::find(kFunctions, name, &Function::name);
    if (function != std::end(kFunctions) && in_.Consume('(')) return Call(*function, depth + 1);
    return context_.Symbol(name);
  }

  std::optional<Dim> Call(const Function& function, size_t depth) {
    std::optional<Dim> result = Sum(depth);
    while (result && in_.Consume(',')) {
      const std::optional<Dim> next = Sum(depth);
      result = next ? std::optional(function.combine(*result, *next)) : std::nullopt;
    }
    return in_.Consume(')') ? result : std::nullopt;
  }

  Context& context_;
  Scanner in_;
};

}  // namespace

std::string detail::SpellDim(const DimExpr& expr) {
  if (expr.kind == Kind::kSymbol) {
    return IdentifierLength(expr.symbol) == expr.symbol.size() ? expr.symbol : Quote(expr.symbol);
  }
  std::string text;
  if (expr.kind != Kind::kSum) {
    text = std::ranges::find(kFunctions, expr.kind, &Function::kind)->name;
    for (size_t i = 0; i < expr.arguments.size(); ++i) {
      absl::StrAppend(&text, i == 0 ? "(" : ",", ToString(expr.arguments[i]));
    }
    return text + ")";
  }
  for (const DimTerm& term : expr.terms) {
    if (term.coefficient < 0 || !text.empty()) text += term.coefficient < 0 ? '-' : '+';
    const int64_t magnitude = std::abs(term.coefficient);
    const char* separator = "";
    if (magnitude != 1 || term.atoms.empty()) {
      absl::StrAppend(&text, magnitude);
      separator = "*";
    }
    for (const DimExpr* atom : term.atoms) {
      absl::StrAppend(&text, std::exchange(separator, "*"), atom->text);
    }
  }
  return text;
}

std::string ToString(Dim dim) {
  if (dim.is_number()) return absl::StrCat(dim.number());
  return dim.is_unknown() ? "?" : detail::DimAlgebra::Expr(dim)->text;
}

std::optional<Dim> ConsumeDim(Context& context, std::string_view& text) {
  DimReader reader(context, text);
  const std::optional<Dim> dim = reader.Sum(0);
  if (dim) text.remove_prefix(reader.length_read());
  return dim;
}

}  // namespace tenon
