#pragma once

// A Loop that makes no trip has no value to stack. ONNX Runtime then takes the stack's shape from
// what the body declares, so that declaration is part of the model's meaning.

#include <cstddef>

#include "tenon/ir/graph.h"
#include "tenon/onnx/descriptions.h"

namespace tenon::onnx {

// If the block's result is stacked by such a Loop, notes its declaration on the stack, where it
// outlasts a rewrite that gives the block another result.
void NoteStackedType(const Block& block, size_t result, Type declared);

// What the block declares of its result. Untyped if nothing.
Type DeclaredResultType(const Block& block, size_t result);

}  // namespace tenon::onnx
