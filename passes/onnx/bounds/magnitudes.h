#pragma once

// How large the elements of a tensor can be, whatever the model's inputs are. A bound starts at a
// constant, a normalization, a Softmax or a Clip, and grows by the weights of each layer.

#include <limits>

#include "tenon/ir/value.h"

namespace tenon::onnx::rules {

// Whether a Where or a Max with this constant swamps any score that it is added to instead. In
// float32, adding a number below 2^25 leaves it as it is.
inline bool SwampsScores(double constant) { return constant <= -0x1p50; }

// It says nothing of NaNs, such as a normalization makes of a token that is not finite.
struct Magnitude {
  // Of the absolute values of the elements that do not swamp scores. Infinite if none is proved.
  double bound = std::numeric_limits<double>::infinity();
  bool may_swamp = false;
  // Whether an input may come near the bound. Each layer on the way makes it looser.
  bool is_tight = false;
  // Whether it is the result of a normalization that is spelt out.
  bool is_normalized = false;
  // Of the sum of the absolute values along the last axis.
  double row_sum = std::numeric_limits<double>::infinity();

  // Of all elements.
  double overall() const { return may_swamp ? std::numeric_limits<double>::infinity() : bound; }
};

Magnitude MagnitudeOf(const Value& value);

// Each element of an Einsum's result is a sum of at most this many products. It may be infinite.
double CountEinsumTerms(const Node& node);

}  // namespace tenon::onnx::rules
