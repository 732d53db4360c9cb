#pragma once

#include <cstddef>

#include "lib/core/ir/editor.h"

namespace tenon::detail {

// Runs before a loop over a block's nodes, to prefetch for it: in a large graph, a node's operands
// lie anywhere in memory. It does nothing in a small graph or a nested block.
class OperandsAhead {
 public:
  OperandsAhead(const Block& block, size_t distance) {
    if (block.owner() != nullptr || !Pays(block.module())) return;
    for (node_ = block.first(); node_ != nullptr && distance-- > 0;) node_ = node_->next();
  }

  static bool Pays(const Module& module) {
    constexpr size_t kNodesInCache = 200'000;
    return Editor::State(module).num_nodes > kNodesInCache;
  }
  // With its producer, which follows it.
  static void Prefetch(const Value& operand) {
    __builtin_prefetch(&operand);
    __builtin_prefetch(&Beside<char>(&operand, sizeof(Value) + sizeof(Node) - 1));
  }
  template <class Fetch>
  [[gnu::always_inline]] static void ForFirstOperands(const Node& node, const Fetch& fetch) {
    constexpr size_t kMostFetched = 3;
    Editor::AllInputs(node, [&](size_t index, const Value* operand) {
      if (operand != nullptr) fetch(*operand);
      return index + 1 < kMostFetched;
    });
  }

  // Call it once for each node of the loop, which must erase none.
  template <class Fetch>
  [[gnu::always_inline]] void Step(const Fetch& fetch) {
    if (node_ == nullptr) return;
    ForFirstOperands(*node_, fetch);
    node_ = node_->next();
  }
  [[gnu::always_inline]] void Step() { Step(Prefetch); }

 private:
  const Node* node_ = nullptr;
};

}  // namespace tenon::detail
