#pragma once

// Python's own values in a TorchScript graph: numbers, strings, None and containers.

#include <optional>
#include <string>
#include <vector>

#include "tenon/ir/builder.h"
#include "tenon/ir/context.h"
#include "tenon/torch/operators.h"

namespace tenon::torch {

inline bool IsNumber(Type type) {
  return type.kind() >= TypeKind::kBool && type.kind() <= TypeKind::kNumber;
}
inline bool IsList(Type type) { return type.kind() == TypeKind::kList; }
inline bool IsNone(const Value& value) { return value.type().kind() == TypeKind::kNone; }
// A tuple, a list or a dict, perhaps optional.
bool IsContainer(Type type);
bool HoldsTensors(Type type);

std::optional<int64_t> ConstantInt(const Value& value);
std::optional<bool> ConstantBool(const Value& value);

// A node with one output of the given type.
Value& Make(Builder& builder, const OpName& op, Operands inputs, Type type);
Value& MakeConstant(Builder& builder, const Attribute& value);
// The container's type is `type`, widened where an item needs that.
Value& MakeContainer(Builder& builder, const OpName& op, Operands items, Type type);
// Widens the type of a node that builds a container, if an item does not fit it.
void FitContainerType(Node& node);

// The result of an operator on constant numbers and strings; null if it has none or would raise.
Attribute EvaluateScalars(const Node& node);

// Does what can be done of the program before run time. Scripted modules are full of checks and
// options that this removes, and with them operators that ONNX could not express.
class PythonFolder {
 public:
  explicit PythonFolder(const Graph& graph);

  // Whether it replaced the node. The new nodes stand where it stood, and may fold in turn.
  bool Fold(Node& node);
  void FoldAll(Block& block);
  // Replaces a loop with a constant trip count of at most `limit` by copies of its body.
  bool Unroll(Node& loop, int64_t limit);

 private:
  // The node that built the container, if nothing can have changed it since.
  Node* Built(const Value& container, const OpName& op) const;
  bool FoldLoop(Node& loop);
  Value* FoldList(Node& node, const Node& list, Builder& builder) const;

  bool has_container_writes_ = false;
  bool has_quantized_tensors_ = false;
  // Nested loops multiply.
  int64_t unrolling_budget_ = 200'000;
};

// Calls `step` on each node of the block. When that returns true it has replaced the node, and is
// called on what stands in its place.
template <class Step>
void VisitWithReplacements(Block& block, const Step& step) {
  for (Node* node = block.first(); node != nullptr;) {
    Node* previous = node->previous();
    if (!step(*node)) {
      node = node->next();
    } else {
      node = previous != nullptr ? previous->next() : block.first();
    }
  }
}

}  // namespace tenon::torch
