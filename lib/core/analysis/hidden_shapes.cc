#include "tenon/shape/hidden_shapes.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "lib/core/analysis/affected_nodes.h"
#include "lib/core/ir/editor.h"
#include "tenon/ir/control_flow.h"
#include "tenon/verify/misfits.h"

namespace tenon {
namespace {

using NodeSet = absl::flat_hash_set<const Node*>;

// Than the stack that it goes on, or than all branches have in common.
bool KnowsMore(Type item, Type whole) {
  if (!item.is_tensor() || !item.has_rank() || !whole.is_tensor()) return false;
  return !whole.has_rank() || std::ranges::count_if(item.dims(), &Dim::is_number) >
                                  std::ranges::count_if(whole.dims(), &Dim::is_number);
}

void AddOpenItems(const Node& node, std::vector<const Value*>& items) {
  if (!node.op().is_known || node.has_attribute_reference()) return;
  const std::optional<ControlFlow> flow = ControlFlow::Of(node);
  if (!flow || (!flow->is_loop() && !flow->signature().same_shapes)) return;
  for (size_t i = 0; i < flow->num_yielded(); ++i) {
    const Lane lane = flow->yielded(i);
    const Value& item = node.child(0).result(*lane.result);
    const Value& stack = node.output(*lane.output);
    if (flow->is_loop() && stack.has_uses() && KnowsMore(item.type(), stack.type())) {
      items.push_back(&item);
    }
    for (size_t k = 1; flow->signature().same_shapes && k < node.num_blocks(); ++k) {
      const Value& other = node.child(k).result(*lane.result);
      const Type either = Join(item.type(), other.type());
      for (const Value* each : {&item, &other}) {
        if (KnowsMore(each->type(), either)) items.push_back(each);
      }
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
  ForEachNode(graph, [&](const Node& node) {
    if (node.num_blocks() != 0) AddOpenItems(node, items);
    if (node.is_boundary() || node.annotations().empty() || !IsToleratedMisfit(node)) return;
    for (const Value* input : node.inputs()) {
      if (input != nullptr) misfitting.push_back(input);
    }
  });
  NodeSet nodes = FindSources(std::move(items));
  for (const Node* source : FindSources(std::move(misfitting))) {
    if (source->num_blocks() != 0) nodes.insert(source);
  }
  return nodes;
}

}  // namespace tenon
