#pragma once

// A plugin of the mistakes that a pass's author makes, for tests/python/test_mistakes.py. That
// finds the line to blame by the comment "blame: NAME".

#include "tenon/core.h"
#include "tenon/onnx/ops.h"

namespace tenon::mistakes {

void AddCrashes(Registry& registry);
void AddInvalidEdits(Registry& registry);
void AddOwnOperators(Registry& registry);
void AddLosses(Registry& registry);

}  // namespace tenon::mistakes
