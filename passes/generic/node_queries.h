#pragma once

// Small walks and queries that several passes share.

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <vector>

#include "tenon/core.h"
#include "tenon/ir/mutable_values.h"

namespace tenon {

// Calls `visit` on the node and on all that is nested in it, boundaries included, in order. It may
// edit them, but not add, move or erase any.
template <class NodeType, class Visit>
void ForEachNested(NodeType& node, const Visit& visit) {
  visit(node);
  if (node.num_blocks() == 0) return;
  for (const Block& block : node.children()) {
    for (Node* inner = block.first(); inner != nullptr; inner = inner->next()) {
      ForEachNested<NodeType>(*inner, visit);
    }
    visit(block.boundary());
  }
}

// Calls `visit` on each node of the same block whose output the node reads, itself or from inside
// its blocks.
template <class Visit>
void ForEachLocalProducer(const Node& node, const Visit& visit) {
  ForEachNested(node, [&](const Node& reader) {
    for (const Value* input : reader.inputs()) {
      Node* producer = input != nullptr ? input->producer() : nullptr;
      if (producer != nullptr && &producer->block() == &node.block()) visit(*producer);
    }
  });
}

// Node::effects, but each function is looked into once however often it is called.
class EffectCache {
 public:
  Effects Of(const Node& node) {
    return node.op().is_known || node.num_blocks() != 0 ? node.effects() : OfCall(node);
  }

 private:
  Effects OfCall(const Node& node);

  absl::flat_hash_map<const Graph*, Effects> of_function_;
};

// Finds the nodes that must keep their order among each other, whatever their operands say.
class OrderedNodes {
 public:
  explicit OrderedNodes(const Graph& graph) : mutable_values_(graph.Analysis<MutableValues>()) {}

  bool Contains(const Node& node) {
    return effects_.Of(node) == Effects::kObservable || mutable_values_->Touches(node);
  }

 private:
  std::shared_ptr<const MutableValues> mutable_values_;
  EffectCache effects_;
};

// The functions that `root` reaches, each after those that it calls, and then `root`.
std::vector<const Graph*> CalleesFirst(const Graph& root);

// The type with symbolic sizes made unknown: all of them, or those that inference made up.
Type WithoutSymbols(Type type, bool only_generated = false);
// The type with every size made unknown. Ranks stay.
Type WithoutSizes(Type type);

}  // namespace tenon
