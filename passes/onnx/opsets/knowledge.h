#pragma once

// What is known of a graph's values before it runs. It lets an operand become an attribute, though
// the model computes it.

#include <absl/container/flat_hash_map.h>

#include <cstdint>

#include "tenon/shape/inference.h"

namespace tenon::onnx::opsets {

class Knowledge {
 public:
  // Infers the whole graph, and computes its small constant values.
  void Survey(Graph& graph);
  // The same for one new node.
  void Learn(Node& node);

  const ShapeFacts& facts() const { return facts_; }
  // No tensor unless the value is the same in every run.
  Tensor ValueOf(const Value& value) const;

 private:
  void Evaluate(const Node& node);

  ShapeFacts facts_;
  absl::flat_hash_map<uint32_t, Tensor> computed_;
};

}  // namespace tenon::onnx::opsets
