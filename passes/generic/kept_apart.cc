#include "passes/generic/kept_apart.h"

#include <absl/container/flat_hash_map.h>

namespace tenon {

namespace {

// A merged neighbour would be a part of two such nodes. Constants may be shared.
void KeepWithNeighbours(const Node& node, std::vector<bool>& is_apart) {
  is_apart[node.id()] = true;
  for (const Node* owner = node.block().owner(); owner != nullptr && !is_apart[owner->id()];
       owner = owner->block().owner()) {
    is_apart[owner->id()] = true;
  }
  const Value* data = node.optional_input(0);
  if (data != nullptr && data->producer() != nullptr && data->constant() == nullptr) {
    is_apart[data->producer()->id()] = true;
  }
}

}  // namespace

std::vector<bool> FindNodesKeptApart(const Graph& graph, NodeHasher& hasher) {
  // Each value is numbered by the first that computes the same, as if all merges were made.
  std::vector<const Value*> first_value(graph.module().value_id_limit());
  absl::flat_hash_map<uint64_t, const Node*> first_node;
  std::vector<bool> is_apart(graph.module().node_id_limit());
  std::vector<std::pair<const Node*, const Node*>> twins;
  for (const Node& node : graph.Walk()) {
    if (node.def().stays_apart) KeepWithNeighbours(node, is_apart);
    if (node.num_blocks() != 0 || !node.op().is_known) continue;
    const Node& first =
        *first_node.try_emplace(hasher.Hash(node, first_value), &node).first->second;
    if (&first == &node || first.num_outputs() != node.num_outputs()) continue;
    for (const Value& output : node.outputs()) {
      first_value[output.id()] = &first.output(output.index());
    }
    if (node.def().stays_apart) twins.emplace_back(&first, &node);
  }

  // What both read is no difference. All else that either reads is, and has a twin of its own.
  std::vector<bool> is_compared(is_apart.size());
  const auto add_differences = [&](const Node& node, const Node& other) {
    for (size_t i = 0; i < node.num_inputs(); ++i) {
      const Value* operand = node.input_slot(i);
      if (operand == nullptr || operand == other.optional_input(i)) continue;
      const Node* producer = operand->producer();
      if (producer == nullptr) continue;
      is_apart[producer->id()] = true;
      if (const Value* first = first_value[operand->id()];
          first != nullptr && !is_compared[producer->id()]) {
        is_compared[producer->id()] = true;
        twins.emplace_back(first->producer(), producer);
      }
    }
  };
  while (!twins.empty()) {
    const auto [first, later] = twins.back();
    twins.pop_back();
    add_differences(*first, *later);
    add_differences(*later, *first);
  }
  return is_apart;
}

}  // namespace tenon
