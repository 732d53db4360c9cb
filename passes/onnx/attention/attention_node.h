#pragma once

#include <optional>

#include "passes/onnx/attention/formula.h"

namespace tenon::onnx::rules {

struct FusedAttention {
  // In the place of the second product.
  Value* result;
  // In the place of the Softmax, if the formula shares its weights.
  Value* weights;
  // It widens float16, or copies the operands to pad them and saves no Transpose or masking for it.
  bool may_be_slower;
};

// Builds the Attention node, and what it needs to take all inputs that the formula takes.
std::optional<FusedAttention> EmitAttention(const AttentionFormula& formula, Builder& builder,
                                            const ShapeFacts& facts);

}  // namespace tenon::onnx::rules
