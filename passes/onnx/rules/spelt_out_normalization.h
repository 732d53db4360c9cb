#pragma once

// Runtimes fuse the nodes of a normalization by their form, so the stock rules leave that as it is.

#include "tenon/ir/node.h"

namespace tenon::onnx::rules {

// Whether `value` is Sqrt(ReduceMean(...) + epsilon).
bool IsRootOfMean(const Value& value);
// Whether `value` is a normalization that is still spelt out, or that times its weight. Runtimes
// fuse the whole pattern only if it has its weight and bias, so those stay even if they are
// neutral.
bool IsSpeltOutNormalization(const Value& value);

}  // namespace tenon::onnx::rules
