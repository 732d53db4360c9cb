#pragma once

// Which float32 values of a graph 16 bits can hold, without running it. Two analyses decide:
//
//   forward:  whether a value may leave the range, as a sum of squares or a mask of -3.4e38 does
//   backward: whether its digits matter, as those of an angle, a size or a divisor do

#include <cstdint>
#include <vector>

#include "tenon/ir/module.h"

namespace tenon::onnx::half {

inline bool IsFloat32(const Value* value) {
  return value != nullptr && value->type().is_tensor() &&
         value->type().element_type() == ElementType::kFloat32;
}

class Precision {
 public:
  // `target` is float16 or bfloat16.
  Precision(const Graph& graph, ElementType target);

  // Whether the value can be held in the target type.
  bool Fits(const Value& value) const;
  // Whether the node can take and give that type.
  bool Allows(const Node& node) const;
  // Whether the operand is a layer's weight that can be stored so, though the layer cannot run so.
  bool IsStorableWeight(const Node& node, size_t operand) const;
  // Whether the operand is a size or a coordinate, which stays as it is whatever the node does.
  static bool Steers(const Node& node, size_t operand);

 private:
  // In the order in which they win where paths meet.
  enum class Range : uint8_t {
    kFixed,     // A constant that fits, or made of such.
    kPlain,     // An activation.
    kDelicate,  // A count, or the root or ratio of huge values. With an activation it makes one.
    kTiny,      // A constant that is too small, such as an epsilon.
    kHuge,      // It stays so until something bounds it.
  };

  Range RangeOf(const Value* value) const;
  Range RangeOf(const Tensor& constant) const;
  Range RangeOfResults(const Node& node) const;
  Range RangeOfArithmetic(const Node& node) const;
  bool IsLayer(const Node& node) const;
  bool IsMagnified(const Node& node, size_t operand) const;
  // Each returns whether something changed that an earlier node may see.
  bool SpreadRanges(const Block& block);
  bool SpreadDemands(const Block& block);
  void SpreadSmallValues(const Block& block);

  ElementType target_;
  std::vector<Range> ranges_;
  std::vector<bool> is_demanded_;
  // It may be near 0, and a logarithm or a division then shows all its digits.
  std::vector<bool> may_be_small_;
};

}  // namespace tenon::onnx::half
