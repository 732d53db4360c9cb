#pragma once

#include <absl/container/flat_hash_set.h>

#include "tenon/ir/module.h"

namespace tenon {

/// A runtime infers shapes as it loads a model, and infers less than Tenon. In three places the
/// model depends on how much less, so a rewrite or a declaration that shows it more is a change:
///
/// - A loop that makes no trip gives a stack the sizes that the runtime found for its items.
/// - Branches that must give the same shapes are refused once the runtime sees that they do not.
/// - A misfit that never runs is refused once the runtime sees it. Control flow hides it: no shape
///   is followed through a loop's carried values.
///
/// Returns the nodes that must stay as they are for that. It goes by the graph's present types.
absl::flat_hash_set<const Node*> FindNodesThatHideShapes(const Graph& graph);

}  // namespace tenon
