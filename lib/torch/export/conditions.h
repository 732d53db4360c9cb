#pragma once

// A program is right for the input sizes that pass its guards and lie in its ranges. One is left
// out if algebra proves it, if an operator fails without it, or if it is what a convolution asks
// about the layout of its own tensors. The rest become checks in the model.

#include <optional>
#include <string>
#include <vector>

#include "lib/torch/export/formula.h"
#include "lib/torch/export/symbols.h"
#include "tenon/ir/graph.h"

namespace tenon::torch::exported {

struct Condition {
  enum class Kind : uint8_t {
    kLeastSize,  // The lower end of a range.
    kMultiple,   // An input's size is `2*s0`, which the sizes of all values take for granted.
    kBranch,     // A guard that is known to come from the module's own code.
    kOperators,  // One that is known to come from inside an operator.
    kOther,
  };

  // Nothing if it cannot be read.
  std::optional<Formula> formula;
  std::string text;
  Kind kind = Kind::kOther;
};

// Tells `symbols` of the equalities among them, such as `total == past + seq`.
void RelateSizes(const std::vector<Condition>& conditions, Symbols& symbols);

// Those that must be checked. The graph has the sizes that the program states, and `results` will
// be its outputs.
std::vector<Condition> SiftConditions(std::vector<Condition> conditions, const Symbols& symbols,
                                      const Graph& graph, std::span<Value* const> results);

}  // namespace tenon::torch::exported
