#pragma once

#include <span>

#include "tenon/pass/pass.h"

namespace tenon::onnx {

// A runtime infers shapes from the declared ones, and refuses a model in which they do not fit.
// Folding can show it a stale declaration that it could not see through before. If so, this drops
// every declared size that inference does not confirm, with a warning.
void DropContradictedClaims(Graph& graph, PassContext& context);

// Whether replacing the root's outputs would hand a node of unknown shape an input whose axis
// has the name of another input's. A runtime may infer the name through that node, and no
// declaration could tell the sizes apart, as that of the root's output does.
bool LeaksSharedAxisName(const Node& root, std::span<Value* const> replacements);

}  // namespace tenon::onnx
