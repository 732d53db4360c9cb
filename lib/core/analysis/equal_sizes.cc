#include "lib/core/analysis/equal_sizes.h"

#include <tuple>

#include "lib/core/analysis/map_sizes.h"
#include "lib/core/ir/dim_expr.h"

namespace tenon {
namespace {

using detail::DimAlgebra;

// A list of tensor types, each with two sizes that are equal.
constexpr std::string_view kEqualSizesKey = "tenon.equal_sizes";

bool CanGiveWay(const detail::DimExpr& atom) {
  using Kind = detail::DimExpr::Kind;
  return !atom.has_generated_symbol &&
         (atom.kind == Kind::kSymbol || atom.kind == Kind::kBroadcast);
}

auto Complexity(Dim size) {
  const std::string_view text = DimAlgebra::Expr(size)->text;
  return std::tuple(size.symbol().empty(), text.size(), text);
}

}  // namespace

bool EqualSizes::AddZero(Dim difference) {
  if (!difference.is_symbolic()) return false;
  const detail::Polynomial terms = detail::ToPolynomial(difference);
  const auto is_plain = [](const detail::DimTerm& term) {
    return term.atoms.size() == 1 && CanGiveWay(*term.atoms[0]);
  };
  if (terms.size() != 2 || !std::ranges::all_of(terms, is_plain) ||
      terms[0].coefficient != -terms[1].coefficient) {
    return false;
  }
  Dim goes = Simplest(DimAlgebra::Of(terms[0].atoms[0]));
  Dim stays = Simplest(DimAlgebra::Of(terms[1].atoms[0]));
  if (goes == stays) return false;
  if (Complexity(goes) < Complexity(stays)) std::swap(goes, stays);
  simpler_.emplace(DimAlgebra::Expr(goes), stays);
  pairs_.emplace_back(goes, stays);
  return true;
}

Dim EqualSizes::Simplest(Dim size) const {
  for (auto found = simpler_.find(DimAlgebra::Expr(size)); found != simpler_.end();
       found = simpler_.find(DimAlgebra::Expr(size))) {
    size = found->second;
  }
  return size;
}

Type EqualSizes::Replace(Type type) const {
  bool gives_way = false;
  ForEachSize(type, [&](Dim size) { gives_way |= simpler_.contains(DimAlgebra::Expr(size)); });
  return gives_way ? MapSizes(type, [this](Dim size) { return Simplest(size); }) : type;
}

void EqualSizes::Recall(const Graph& graph) {
  const Attribute* list = graph.annotations().Find(kEqualSizesKey);
  if (list == nullptr || list->kind() != AttributeKind::kList) return;
  for (const Attribute& item : list->AsList()) {
    const Type pair = item.kind() == AttributeKind::kType ? item.AsType() : Type();
    if (pair.has_rank() && pair.rank() == 2) AddZero(pair.dim(0) - pair.dim(1));
  }
  recalled_ = pairs_.size();
}

void EqualSizes::Remember(Graph& graph, Caller at) const {
  if (pairs_.size() == recalled_) return;
  std::vector<Attribute> list;
  list.reserve(pairs_.size());
  for (const auto& [goes, stays] : pairs_) {
    list.emplace_back(graph.context().TensorType(ElementType::kUnknown, {goes, stays}));
  }
  graph.Annotate(kEqualSizesKey, Attribute::List(std::move(list)), at);
}

void EqualSizes::Forget(Graph& graph, Caller at) { graph.Annotate(kEqualSizesKey, {}, at); }

}  // namespace tenon
