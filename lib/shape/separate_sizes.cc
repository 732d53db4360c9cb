#include "lib/shape/separate_sizes.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "lib/shape/hidden_shapes.h"
#include "lib/shape/map_sizes.h"
#include "tenon/ir/control_flow.h"
#include "tenon/ir/module.h"

namespace tenon {
namespace {

// The symbols that the inputs have and their ports do not.
absl::flat_hash_set<std::string_view> FindSeparateSymbols(const Graph& graph) {
  absl::flat_hash_set<std::string_view> symbols;
  for (const Value& input : graph.arguments()) {
    ForEachSize(input.type(), [&](Dim size) {
      if (!size.symbol().empty() && !size.has_generated_symbol()) symbols.insert(size.symbol());
    });
  }
  for (const Port& port : graph.input_ports()) {
    ForEachSize(port.type, [&](Dim size) { symbols.erase(size.symbol()); });
  }
  return symbols;
}

// With no trip, a runtime shapes a loop's stacks by what its body declares, so that must not grow.
bool IsInStackingLoop(const Node& node) {
  for (const Node* owner = node.block().owner(); owner != nullptr; owner = owner->block().owner()) {
    const std::optional<ControlFlow> flow = ControlFlow::Of(*owner);
    if (flow && flow->is_loop() && flow->num_yielded() > 0) return true;
  }
  return false;
}

// The symbols of `type`, if that adds no rank and no number to `declared`.
Type NamesAlone(Type type, Type declared) {
  if (!declared.has_rank()) return declared;
  return MapSizes(type, [](Dim size) { return size.is_number() ? Dim() : size; });
}

}  // namespace

void DeclareSeparateSizes(Graph& graph) {
  const absl::flat_hash_set<std::string_view> separate = FindSeparateSymbols(graph);
  if (separate.empty()) return;
  const auto is_separate = [&](Dim size) {
    return std::ranges::any_of(size.Symbols(),
                               [&](Dim symbol) { return separate.contains(symbol.symbol()); });
  };
  const absl::flat_hash_set<const Node*> hiding = FindNodesThatHideShapes(graph);
  for (Node& node : graph.Walk()) {
    if (IsInStackingLoop(node)) continue;
    for (Value& value : node.outputs()) {
      const Type type = WithoutGeneratedSymbols(value.type());
      const Type declared = value.declared_type();
      if (type == declared || !type.has_rank() || type.element_type() == ElementType::kUnknown ||
          !(declared.is_unknown() || declared.is_tensor()) ||
          std::ranges::none_of(type.dims(), is_separate)) {
        continue;
      }
      const Type shown = hiding.contains(&node) ? NamesAlone(type, declared) : type;
      value.SetDeclaredType(Meet(shown, declared).value_or(shown));
    }
  }
}

}  // namespace tenon
