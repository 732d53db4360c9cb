#pragma once

// For a pass that decides by itself which rule to try where, as a converter does. Rewrite does all
// this and more for any other pass.

#include <absl/functional/function_ref.h>

#include "tenon/rewrite/rule.h"

namespace tenon {

/// Tries the rule at `root`. If it declines, its edits are undone and the result is false.
/// Otherwise `substitute` puts the replacement in the root's place, and the nodes that this leaves
/// unused are erased. The rule is blamed for all of it. Nothing is verified or counted, and what
/// the rule declares is not looked at. It carries out a Replacement::Of itself, without
/// `substitute`.
///
/// Of an operator that has no definition, only the name is matched, and no variable is bound.
bool ApplyRule(const Rule& rule, Node& root, const ShapeFacts& facts, PassContext& pass,
               absl::FunctionRef<void(const Replacement&)> substitute);

/// Carries what InferShapes found for a graph on to a node that was built since. A contradiction is
/// left for the verifier.
void InferShapes(Node& node, ShapeFacts& facts, Caller at = Caller::current());

}  // namespace tenon
