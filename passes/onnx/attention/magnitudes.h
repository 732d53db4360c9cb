#pragma once

// How large the elements of a tensor can be, whatever the model's inputs are.

#include <limits>

#include "passes/onnx/rules/rule_support.h"

namespace tenon::onnx::rules {

// It says nothing of NaNs, such as a normalization makes of a token that is not finite.
struct Magnitude {
  // Of the absolute values of the elements that do not swamp scores. Infinite if none is proved.
  double bound = std::numeric_limits<double>::infinity();
  bool may_swamp = false;

  // Of all elements.
  double overall() const { return may_swamp ? std::numeric_limits<double>::infinity() : bound; }
};

// Looks back a few nodes, for constants, bools and normalizations.
Magnitude MagnitudeOf(const Value& value);

}  // namespace tenon::onnx::rules
