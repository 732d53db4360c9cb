#pragma once

// Finds Softmax(Q K' ...) V in a graph, whatever the order of the axes.
//
// Each tensor of the formula has a standard order: the batch axes, then [queries, width] for Q and
// the result, [keys, width] for K and V, and [queries, keys] for the scores and the weights.

#include <optional>
#include <vector>

#include "passes/onnx/rules/rule_support.h"

namespace tenon::onnx::rules {

// Given leading axes of size 1 up to the rank of `order`, and transposed by that, the value is in
// standard order.
struct Oriented {
  Value* value;
  Shape order;
};

// The order of a value that is in standard order already.
Shape AxesInOrder(int64_t rank);

// A node between the two products.
struct ScoreStep {
  enum class Kind : uint8_t {
    kMove,     // Transpose or Cast
    kRegroup,  // Reshape
    kScale,    // Mul or Div
    kAdd,      // Add or Sub
    kSelect,   // Where(mask, scores, constant), or the reverse
    kFloor,    // Max(scores, lowest)
    kSoftmax,
    kZeroNaNs,  // Where(IsNaN(weights), 0, weights)
    kZeroRows,  // Where(mask of queries, 0, weights)
  };

  Kind kind;
  Node* node;
  // The operand that holds the scores.
  size_t through;
  // Of the node's result.
  Shape order;

  Value& scores() const { return node->input(through); }
  // The factor, the term, or what a Where puts in the place of a score.
  Value& other() const { return node->input((node->Is(kWhere) ? 3 : 1) - through); }
};

struct AttentionFormula {
  Oriented query;
  Oriented key;
  Oriented value;
  // The operand of the second product, and its result.
  Oriented weights;
  Oriented result;
  // In the order in which they run.
  std::vector<ScoreStep> steps;
  // Whether something else reads the weights too.
  bool shares_weights = false;

  // The last of its kind, or null.
  const ScoreStep* Find(ScoreStep::Kind kind) const;
};

// `mix` is the second product: a MatMul or an Einsum.
std::optional<AttentionFormula> FindAttention(Node& mix);

}  // namespace tenon::onnx::rules
