#pragma once

// What kind of numbers each float32 value holds, going by the operators that make it.

#include <cstdint>
#include <optional>
#include <vector>

#include "tenon/ir/module.h"

namespace tenon::onnx::half {

// Below this, float16 has fewer digits.
inline constexpr double kSmallestNormalFloat16 = 0x1p-14;

inline bool IsFloat32(const Value* value) {
  return value != nullptr && value->type().is_tensor() &&
         value->type().element_type() == ElementType::kFloat32;
}
// Also one without an element type, as in a function.
bool MayBeFloat32(const Value* value);

// Whether the operand is a size or a coordinate, which stays as it is whatever the node does.
bool Steers(const Node& node, size_t operand);
bool Normalizes(const Node& node);
bool BoundsItsResult(const Node& node);
bool IsLinearLayer(const Node& node);
// Nothing unless it is a Pow by one known number.
std::optional<double> ExponentOf(const Node& node);

// In the order in which they win where paths meet.
enum class Range : uint8_t {
  kFixed,     // A constant that fits, or made of such.
  kPlain,     // An activation.
  kDelicate,  // A count, or the root or ratio of huge values. With an activation it makes one.
  kTiny,      // A constant that is too small, such as an epsilon.
  kHuge,      // It stays so until something bounds it.
};

// They are those of the module as it was when this was made.
class Ranges {
 public:
  // `target` is float16 or bfloat16.
  Ranges(const Module& module, ElementType target);

  // kFixed for a value that is absent, newer or no float32.
  Range of(const Value* value) const;
  // Whether it is a trained layer.
  bool IsLayer(const Node& node) const;

 private:
  std::vector<Range> by_id_;
};

// Arguments and outputs, at any depth.
std::vector<const Value*> AllValuesOf(const Graph& graph);

}  // namespace tenon::onnx::half
