#pragma once

// ONNX Runtime's optimizer fuses this chain of nodes, with or without its first two and its last:
//
//   ReduceMean, Sub, Pow, ReduceMean, Add, Sqrt, Div, Mul, Add
//
// It does not check the exponent, the ranks or all of the types, and its kernel finds the variance
// in one pass. So the stock rules neither take such a chain apart, nor complete one.

#include <span>

#include "tenon/ir/journal.h"

namespace tenon::onnx::rules {

// Whether `value` is a normalization that is still spelt out, or that times its weight. Runtimes
// fuse the whole pattern only if it has its weight and bias, so those stay even if they are
// neutral.
bool IsSpeltOutNormalization(const Value& value);

// Whether the node is of an operator that such a chain has.
bool MayBeInNormalization(const Node& node);
// Whether these edits made a node of such a chain, or joined two.
bool CompleteNormalization(std::span<const Edit> edits);

}  // namespace tenon::onnx::rules
