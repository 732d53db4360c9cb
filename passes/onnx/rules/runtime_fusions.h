#pragma once

// ONNX Runtime's optimizer, which users have on, gets some patterns wrong. Any fold, rule or dead
// node that goes may complete one, so no rule guards against that. Instead `survey-fusions` notes
// those that the model came with, and `block-fusions` puts a copy into each that is new.

#include "tenon/pass/registry.h"

namespace tenon::onnx {

void RegisterRuntimeFusions(Registry& registry);

// Whether the node is such a copy.
bool BlocksFusion(const Node& node);

}  // namespace tenon::onnx
