#pragma once

// Where a rounding error, or the sign of a zero, becomes a wrong result. These look a short way
// ahead, through elementwise operators and those that only move elements.

#include "passes/onnx/rule_support.h"

namespace tenon::onnx::rules {

// Whether `value` reaches an operator that jumps at whole numbers, as Ceil does: 42 / 14 is 3, and
// 42 * (1 / 14) is just above.
bool ReachesStep(const Value& value);
// Whether `value` reaches an operator that tells a tiny number from 0, as Log does.
bool ReachesMagnifier(const Value& value);
// Whether `value` comes from an operator that adds up many terms, so its zeros have no set sign.
bool IsSum(const Value& value);
// Whether nothing can tell a -0 in `value` from a +0, as dividing by it would.
bool IsZeroSignUnseen(const Value& value);
// Whether scaling by these rounds nothing.
bool ArePowersOfTwo(std::span<const double> factors);

}  // namespace tenon::onnx::rules
