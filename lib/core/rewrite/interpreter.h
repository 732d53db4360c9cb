#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include <optional>
#include <span>
#include <vector>

#include "tenon/ir/node.h"

namespace tenon {

// Carries values from node to node of one module, for the folder, the kernels of control flow and
// the kernel executor. Each of those decides which nodes run, and what computes them.
class Interpreter {
 public:
  // An absent operand is a null attribute.
  using Inputs = absl::InlinedVector<Attribute, 4>;
  // Gives a node's outputs from its inputs, or nothing if it cannot.
  using Evaluator =
      absl::FunctionRef<std::optional<std::vector<Attribute>>(std::span<const Attribute> inputs)>;

  void Bind(const Value& value, Attribute known) { values_[value.id()] = std::move(known); }
  // What was last bound to the value or computed for it. Null if nothing.
  Attribute Bound(const Value& value) const;
  // Nothing unless each operand is absent, bound or constant.
  std::optional<Inputs> Read(Operands operands) const;

  // Binds the node's outputs. False if an operand is not known, or `evaluate` gives nothing.
  bool Run(const Node& node, Evaluator evaluate);

 private:
  absl::flat_hash_map<uint32_t, Attribute> values_;
};

}  // namespace tenon
