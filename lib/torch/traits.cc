#include "lib/torch/traits.h"

#include <algorithm>

namespace tenon::torch {

// A node does not name its overload, so a name is here only if all its overloads have the traits.
// That leaves out `max`, `min`, `where`, and `view`, which may reinterpret bits.
std::span<const TraitRow> TraitTable() {
  constexpr uint32_t kFirst = 1;
  constexpr uint32_t kFirstTwo = 3;
  // clang-format off
  static const TraitRow kRows[] = {
      {Trait::kElementwise, kFirst,
       {"abs", "ceil", "cos", "elu", "erf", "exp", "floor", "gelu", "hardsigmoid", "hardswish",
        "hardtanh", "isinf", "isnan", "leaky_relu", "log", "logical_not", "mish", "neg",
        "reciprocal", "relu", "relu6", "round", "rsqrt", "selu", "sigmoid", "sign", "silu", "sin",
        "softplus", "sqrt", "square", "tanh", "trunc"}},
      {Trait::kElementwise, kFirstTwo,
       {"add", "div", "eq", "ge", "gt", "le", "logical_and", "logical_or", "logical_xor", "lt",
        "maximum", "minimum", "mul", "ne", "pow", "rsub", "sub"}},
      {Trait::kReshapes, kFirst, {"flatten", "reshape", "squeeze", "unsqueeze"}},
      {Trait::kMovesData, kFirst,
       {"expand", "flip", "narrow", "permute", "repeat", "roll", "select", "slice", "transpose"}},
      {Trait::kReduction, kFirst,
       {"amax", "amin", "argmax", "argmin", "logsumexp", "mean", "prod", "sum"}},
  };
  // clang-format on
  return kRows;
}

void AddTraits(const OpName& op, OpDef& def) {
  if (op.domain() != "aten") return;
  for (const TraitRow& row : TraitTable()) {
    if (std::ranges::count(row.names, op.name()) == 0) continue;
    def.traits = row.traits;
    def.data_inputs = row.data_inputs;
  }
}

}  // namespace tenon::torch
