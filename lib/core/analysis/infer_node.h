#pragma once

#include "tenon/shape/inference.h"

namespace tenon {

// Infers a node's outputs from its stored operand and block result types: by its role, by its block
// signature, and by its hook. The node must have passed CheckOperator.
void InferOutputs(const Node& node, Inference& inference);

// Types the outputs of a node that a Builder has just made.
void InferNewNode(Node& node);

}  // namespace tenon
