#pragma once

#include "lib/core/ir/context_state.h"
#include "lib/core/support/access.h"
#include "tenon/shape/inference.h"

namespace tenon {

// Infers a node's outputs from its stored operand and block result types: by its role, by its block
// signature, and by its hook. The node must have passed CheckOperator.
void InferOutputs(const Node& node, Inference& inference);

// Types the outputs of a node that a Builder has just made.
void InferNewNode(Node& node);

// If the operator is known to accept a node just like this one, the type that it infers; otherwise
// untyped. That spares CheckOperator and InferOutputs.
[[gnu::always_inline]] inline Type RecallOutput(const Node& node) {
  if (!node.def().hooks_read_only_types) return {};
  return detail::Access::state(node.module().context()).accepted_nodes.Find(node);
}

}  // namespace tenon
