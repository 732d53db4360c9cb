#include "lib/core/analysis/separate_sizes.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/analysis/map_sizes.h"
#include "tenon/ir/control_flow.h"
#include "tenon/ir/module.h"
#include "tenon/shape/hidden_shapes.h"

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

bool FeedsUnknownShape(const Use& use) {
  return !use.user().is_boundary() &&
         std::ranges::any_of(use.user().outputs(), [](const Value& output) {
           return !output.is_absent() && !output.type().has_rank();
         });
}

// A runtime may carry the name of a separate size through a node of unknown shape, after which
// nothing can be declared. So the size that really has that name is declared under another.
absl::flat_hash_map<std::string_view, Dim> ChooseAliases(Graph& graph) {
  absl::flat_hash_set<std::string_view> taken;
  for (const Value& input : graph.arguments()) {
    ForEachSize(input.type(), [&](Dim size) { taken.insert(size.symbol()); });
  }
  absl::flat_hash_map<std::string_view, Dim> aliases;
  for (const Value& input : graph.arguments()) {
    const Type claimed = graph.input_ports()[input.index()].type;
    if (!claimed.has_rank() || !input.type().has_rank() || claimed.rank() != input.type().rank() ||
        std::ranges::none_of(input.uses(), FeedsUnknownShape)) {
      continue;
    }
    for (size_t axis = 0; axis < claimed.dims().size(); ++axis) {
      const std::string_view name = claimed.dim(axis).symbol();
      if (name.empty() || claimed.dim(axis) == input.type().dim(axis)) continue;
      std::string alias = absl::StrCat(name, "_first");
      while (taken.contains(alias)) alias += '_';
      aliases.try_emplace(name, graph.module().context().Symbol(alias));
    }
  }
  return aliases;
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
  const absl::flat_hash_map<std::string_view, Dim> aliases = ChooseAliases(graph);
  const auto by_alias = [&](Dim size) {
    const auto alias = aliases.find(size.symbol());
    return alias != aliases.end() ? alias->second : size;
  };
  const auto is_separate = [&](Dim size) {
    return aliases.contains(size.symbol()) || std::ranges::any_of(size.Symbols(), [&](Dim symbol) {
             return separate.contains(symbol.symbol());
           });
  };
  const absl::flat_hash_set<const Node*> hiding = FindNodesThatHideShapes(graph);
  for (Node& node : graph.Walk()) {
    if (IsInStackingLoop(node)) continue;
    for (Value& value : node.outputs()) {
      const Type type = WithoutGeneratedSymbols(value.type());
      const Type declared = value.declared_type();
      if ((type == declared && aliases.empty()) || !type.has_rank() ||
          type.element_type() == ElementType::kUnknown ||
          !(declared.is_unknown() || declared.is_tensor()) ||
          std::ranges::none_of(type.dims(), is_separate)) {
        continue;
      }
      const Type shown =
          MapSizes(hiding.contains(&node) ? NamesAlone(type, declared) : type, by_alias);
      value.SetDeclaredType(Meet(shown, declared).value_or(shown));
    }
  }
}

}  // namespace tenon
