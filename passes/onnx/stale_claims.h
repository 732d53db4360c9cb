#pragma once

#include "tenon/pass/pass.h"

namespace tenon::onnx {

// A runtime infers shapes from the declared ones, and refuses a model in which they do not fit.
// Folding can show it a stale declaration that it could not see through before. If so, this drops
// every declared size that inference does not confirm, with a warning.
void DropContradictedClaims(Graph& graph, PassContext& context);

}  // namespace tenon::onnx
