#pragma once

// Follows Q, K and V back to where the fused operator can read them.

#include <optional>

#include "passes/onnx/attention/formula.h"
#include "passes/onnx/attention/shaper.h"

namespace tenon::onnx::rules {

// Transposed by `order` and broadcast to `dims`, the source is Q, K or V in standard order.
struct Heads {
  Sized source;
  Shape order;
  Dims dims;
};

// Goes back through transposes. With `scale`, also through positive constant factors, which it
// multiplies into that.
Heads HeadsOf(Oriented operand, Shaper& shaper, double* scale = nullptr);

// The heads of K or V before each was repeated for a group of Q's heads.
std::optional<Heads> BeforeRepeating(const Heads& heads, Shaper& shaper, const ShapeFacts& facts);

// The input of the trained layer that the operand comes from, or null.
const Value* TokensOf(const Value& operand);

}  // namespace tenon::onnx::rules
