#pragma once

// Follows single positions of a tensor's last axes through the nodes that only rearrange them.

#include <optional>

#include "passes/onnx/rules/rule_support.h"

namespace tenon::onnx::rules {

// value[..., index], or its negative. The indexed axes have known sizes.
struct Lane {
  Value* value;
  Shape index;
  bool is_negated = false;

  // How many axes come before the indexed ones.
  int64_t outer_rank() const { return value->type().rank() - std::ssize(index); }
  // Among all such lanes of the value, in row-major order.
  int64_t position() const;
  int64_t count() const;
};

// The same elements, as far back as they are only moved or negated.
Lane SourceOf(Lane lane, PassContext& pass);

// The lane of an elementwise node's operand that goes into `result`. It has no sign.
std::optional<Lane> OperandLane(Value& operand, const Lane& result);

// Whether two lanes provably hold the same elements.
bool SameElements(const Lane& a, const Lane& b, PassContext& pass);

}  // namespace tenon::onnx::rules
