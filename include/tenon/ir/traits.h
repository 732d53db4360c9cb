#pragma once

// What kind of computation an operator is, for passes that do not know its name.
//
//   OpDef gelu{.inputs = {1, 1}, .outputs = {1, 1}, .traits = Trait::kElementwise};
//
// A trait speaks of the operator's data inputs, which OpDef::data_inputs lists and of which the
// first input is one. The other inputs and the attributes steer it.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

#include "tenon/ir/node.h"

namespace tenon {

/// A set: combine with `|`. A finer trait includes the one that it refines.
enum class Trait : uint32_t {
  kNone = 0,

  /// It has one output. Each element of that is one function, the same at every position and for
  /// every shape, of the data inputs' elements there. They broadcast as in NumPy to the output's
  /// shape. The operator may demand that the first has that shape itself, or that all have.
  kKeepsPositions = 1 << 0,
  /// The same for any shapes that broadcast. Of data inputs that differ in element type, one of
  /// rank 0 may count less for the type of the result, as in PyTorch.
  kElementwise = kKeepsPositions | 1 << 1,

  /// Each element of each output is a copy of one of a data input. Which one never depends on the
  /// data's values. Unless it has its own hooks for rounding, it hands deviations and noise on.
  kMovesData = 1 << 2,
  /// Its one output has the elements of its one data input, all of them and in their order.
  kReshapes = kMovesData | 1 << 3,

  /// Its one output is its one data input with some axes removed or cut to size 1. Each element is
  /// a function of those at its position on the other axes.
  kReduction = 1 << 4,
  /// It is steered as ONNX's ReduceSum: `axes` names the axes, by default all, and they are removed
  /// if `keepdims` is 0. Except in ONNX's own operators, both are attributes.
  kReducesNamedAxes = kReduction | 1 << 5,
};

/// The union.
constexpr Trait operator|(Trait a, Trait b) {
  return static_cast<Trait>(static_cast<uint32_t>(a) | static_cast<uint32_t>(b));
}

/// Whether the operator declares all of `traits`.
inline bool HasTrait(const OpDef& def, Trait traits) { return (def.traits | traits) == def.traits; }

namespace detail {
inline bool IsCoveredByTraits(const Node& node) {
  const auto may_be_tensor = [](const Value* value) {
    return value != nullptr && (value->type().is_tensor() || value->type().is_unknown());
  };
  const Trait traits = node.def().traits;
  return (node.num_outputs() == 1 ||
          (node.num_outputs() > 1 && (traits == Trait::kMovesData || traits == Trait::kNone))) &&
         node.num_blocks() == 0 && may_be_tensor(node.optional_input(0)) &&
         may_be_tensor(&node.output()) && node.effects() == Effects::kNone;
}
}  // namespace detail

/// Whether they hold for this node. They do not if it has an effect or blocks, or if its first
/// input or output is known to be no tensor.
inline bool HasTrait(const Node& node, Trait traits) {
  return HasTrait(node.def(), traits) && detail::IsCoveredByTraits(node);
}

/// Whether the traits speak of that input.
inline bool IsDataInput(const Node& node, size_t input) {
  return (node.def().data_inputs >> std::min<size_t>(input, 31) & 1) != 0;
}

/// The operand, if the first input is the only data input that the node has; otherwise null.
Value* SoleDataInput(const Node& node);

/// "elementwise", "moves-data+reduction" and so on.
std::string ToString(Trait traits);

}  // namespace tenon
