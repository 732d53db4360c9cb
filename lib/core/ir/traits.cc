#include "tenon/ir/traits.h"

#include <absl/strings/str_cat.h>

#include <utility>

#include "lib/core/ir/trait_hooks.h"

namespace tenon {

Value* SoleDataInput(const Node& node) {
  for (size_t i = 1; i < node.num_inputs(); ++i) {
    if (IsDataInput(node, i) && node.input_slot(i) != nullptr) return nullptr;
  }
  return node.optional_input(0);
}

std::string ToString(Trait traits) {
  // A finer one comes before the one that it includes.
  constexpr std::pair<Trait, std::string_view> kNames[] = {
      {Trait::kElementwise, "elementwise"},
      {Trait::kKeepsPositions, "keeps-positions"},
      {Trait::kReshapes, "reshapes"},
      {Trait::kMovesData, "moves-data"},
      {Trait::kReducesNamedAxes, "reduces-named-axes"},
      {Trait::kReduction, "reduction"}};
  std::string text;
  Trait named = Trait::kNone;
  for (const auto& [trait, name] : kNames) {
    if ((traits | trait) != traits || (named | trait) == named) continue;
    absl::StrAppend(&text, text.empty() ? "" : "+", name);
    named = named | trait;
  }
  return text.empty() ? "none" : text;
}

void AddHooksOfTraits(OpDef& def) {
  if (!HasTrait(def, Trait::kMovesData)) return;
  if (!def.sensitivity) {
    def.sensitivity = [](const Node& node, size_t input, Deviation in_outputs) {
      const bool is_moved = IsDataInput(node, input) && node.effects() == Effects::kNone;
      return is_moved ? in_outputs : Deviation::kAny;
    };
  }
  if (!def.noise) {
    def.noise = [](const Node& node) {
      return SoleDataInput(node) != nullptr ? Noise::kIfFirst : Noise::kIfAll;
    };
  }
}

}  // namespace tenon
