#pragma once

#include "tenon/ir/module.h"

namespace tenon::torch {

// The fused observer of quantization writes to four operands. This gives it its functional form,
// and a `copy_` for each of those that anything else can see.
void SeparateObserverWrites(Graph& graph);

}  // namespace tenon::torch
