#pragma once

// Reading a tensor between its elements.

#include "passes/onnx/opsets/expr.h"

namespace tenon::onnx::opsets {

// Along a new last axis, the whole positions around each given one, and how much each counts.
struct Neighbours {
  // Of int64. They may lie outside the tensor.
  Expr positions;
  Expr weights;
};

// `cubic` is the coefficient of a cubic filter; without it the filter is linear. A `narrowing`
// below 1 stretches the filter, against aliasing.
Neighbours NeighboursOf(const Expr& positions, std::optional<double> cubic,
                        const Expr& narrowing = {});

}  // namespace tenon::onnx::opsets
