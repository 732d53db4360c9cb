#include "tenon/shape/hidden_shapes.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "lib/core/ir/editor.h"
#include "tenon/ir/control_flow.h"
#include "tenon/verify/misfits.h"

namespace tenon {
namespace {

using NodeSet = absl::flat_hash_set<const Node*>;

bool KnowsMoreThanItsStack(Type item, Type stack) {
  if (!item.is_tensor() || !item.has_rank() || !stack.is_tensor()) return false;
  return !stack.has_rank() || std::ranges::count_if(item.dims(), &Dim::is_number) >
                                  std::ranges::count_if(stack.dims(), &Dim::is_number);
}

void AddOpenItems(const Node& node, std::vector<const Value*>& items) {
  if (!node.op().is_known || node.has_attribute_reference()) return;
  const std::optional<ControlFlow> flow = ControlFlow::Of(node);
  for (size_t i = 0; flow && flow->is_loop() && i < flow->num_yielded(); ++i) {
    const Lane lane = flow->yielded(i);
    const Value& item = node.child(0).result(*lane.result);
    const Value& stack = node.output(*lane.output);
    if (stack.has_uses() && KnowsMoreThanItsStack(item.type(), stack.type())) {
      items.push_back(&item);
    }
  }
}

// The nodes that these values are computed from, with the owners of the arguments among them.
NodeSet FindSources(std::vector<const Value*> pending) {
  NodeSet sources;
  const auto add = [&](const Value* value) {
    if (value != nullptr) pending.push_back(value);
  };
  while (!pending.empty()) {
    const Value& value = *pending.back();
    pending.pop_back();
    const Node* node = value.producer() != nullptr ? value.producer() : value.block().owner();
    if (node == nullptr || !sources.insert(node).second) continue;
    for (const Value* input : node->inputs()) add(input);
    for (const Block& block : node->children()) {
      for (const Value* result : block.results()) add(result);
    }
  }
  return sources;
}

}  // namespace

NodeSet FindNodesThatHideShapes(const Graph& graph) {
  if (!detail::Editor::State(graph.module()).has_had_blocks) return {};
  std::vector<const Value*> items;
  std::vector<const Value*> misfitting;
  for (const Node& node : graph.Walk()) {
    if (node.num_blocks() != 0) AddOpenItems(node, items);
    if (node.annotations().empty() || !IsToleratedMisfit(node)) continue;
    for (const Value* input : node.inputs()) {
      if (input != nullptr) misfitting.push_back(input);
    }
  }
  NodeSet nodes = FindSources(std::move(items));
  for (const Node* source : FindSources(std::move(misfitting))) {
    if (source->num_blocks() != 0) nodes.insert(source);
  }
  return nodes;
}

}  // namespace tenon
