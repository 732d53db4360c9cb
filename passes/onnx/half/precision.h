#pragma once

// Which float32 values of a graph 16 bits can hold. These decide:
//
//   ranges.h    whether it is of a kind that leaves the range, as a sum of squares or a mask is
//   overflow.h  whether an ordinary activation does so in this model
//   here        whether its digits matter, as those of an angle, a size or a divisor do

#include <cstdint>
#include <vector>

#include "passes/onnx/half/ranges.h"

namespace tenon::onnx::half {

// Its answers are for the graph as it was when this was made.
class Precision {
 public:
  // `target` is float16 or bfloat16. `overflows` is by value id, and may be empty.
  Precision(const Graph& graph, ElementType target, std::vector<bool> overflows);

  // Whether the value can be held in the target type.
  bool Fits(const Value& value) const;
  // Whether the node can take and give that type.
  bool Allows(const Node& node) const;
  // Whether the operand is a layer's weight that can be stored so, though the layer cannot run so.
  bool IsStorableWeight(const Node& node, size_t operand) const;
  // How many values would fit but for `overflows`.
  int64_t num_overflowing() const { return num_overflowing_; }

 private:
  bool Overflows(const Value& value) const;

  ElementType target_;
  Ranges ranges_;
  std::vector<bool> overflows_;
  std::vector<bool> needs_digits_;
  int64_t num_overflowing_ = 0;
};

}  // namespace tenon::onnx::half
