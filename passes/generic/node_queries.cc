#include "passes/generic/node_queries.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

namespace tenon {

Effects EffectCache::OfCall(const Node& node) {
  const Graph* callee = node.callee();
  if (callee == nullptr) return node.effects();
  const auto [entry, is_new] = of_function_.try_emplace(callee);
  if (is_new) entry->second = node.effects();
  return entry->second;
}

std::vector<const Graph*> CalleesFirst(const Graph& root) {
  std::vector<const Graph*> order;
  absl::flat_hash_set<const Graph*> seen;
  std::vector<std::pair<const Graph*, bool>> stack = {{&root, false}};
  while (!stack.empty()) {
    const auto [graph, are_callees_done] = stack.back();
    stack.pop_back();
    if (are_callees_done) {
      order.push_back(graph);
    } else if (seen.insert(graph).second) {
      stack.emplace_back(graph, true);
      for (const Node& node : graph->Walk()) {
        if (const Graph* callee = node.callee()) stack.emplace_back(callee, false);
      }
    }
  }
  return order;
}

static Type ForgetSizes(Type type, bool (*goes)(Dim)) {
  if (type.is_tensor()) {
    if (!type.has_rank() || std::ranges::none_of(type.dims(), goes)) return type;
    std::vector<Dim> dims(type.dims().begin(), type.dims().end());
    std::ranges::replace_if(dims, goes, Dim());
    return type.WithDims(dims);
  }
  if (type.parts().empty()) return type;
  std::vector<Type> parts;
  for (const Type part : type.parts()) parts.push_back(ForgetSizes(part, goes));
  Context& context = type.context();
  switch (type.kind()) {
    case TypeKind::kTuple:
      return context.TupleType(parts);
    case TypeKind::kList:
      return context.ListType(parts[0]);
    case TypeKind::kDict:
      return context.DictType(parts[0], parts[1]);
    case TypeKind::kOptional:
      return context.OptionalType(parts[0]);
    default:
      return type;
  }
}

Type WithoutSymbols(Type type, bool only_generated) {
  return only_generated ? ForgetSizes(type, [](Dim dim) { return dim.has_generated_symbol(); })
                        : ForgetSizes(type, [](Dim dim) { return dim.is_symbolic(); });
}

Type WithoutSizes(Type type) {
  return ForgetSizes(type, [](Dim) { return true; });
}

}  // namespace tenon
