#pragma once

// A program is right for the input sizes that pass its guards and lie in its ranges. Most of those
// say only how PyTorch would lay out memory, that no size is 0 or 1, or what an operator insists on
// anyway. The rest, such as a branch that Python took on a size, become checks in the model.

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
    kOther,
  };

  // Nothing if it cannot be read.
  std::optional<Formula> formula;
  std::string text;
  Kind kind = Kind::kOther;
};

// Tells `symbols` of the equalities among them, such as `total == past + seq`.
void RelateSizes(const std::vector<Condition>& conditions, Symbols& symbols);

// Those that some input would break without making an operator of the graph fail. The graph has the
// sizes that the program states, and `results` will be its outputs.
std::vector<Condition> SiftConditions(std::vector<Condition> conditions, const Symbols& symbols,
                                      const Graph& graph, std::span<Value* const> results);

}  // namespace tenon::torch::exported
