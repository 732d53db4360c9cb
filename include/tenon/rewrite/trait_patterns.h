#pragma once

// Patterns for any operator that has a trait. They go wherever an Op does, the root included.

#include <vector>

#include "tenon/ir/traits.h"
#include "tenon/rewrite/pattern.h"

namespace tenon {

/// The first output of a node for which HasTrait holds, with exactly these operands.
Pattern OpWith(Trait traits, std::vector<Pattern> operands);
/// The same with the operands as arguments: `Op(Trait::kReshapes, x, Rest())`.
template <class... Patterns>
Pattern Op(Trait traits, const Patterns&... operands) {
  return OpWith(traits, {Pattern(operands)...});
}
/// Such a node with any operands.
Pattern AnyOp(Trait traits);

}  // namespace tenon
