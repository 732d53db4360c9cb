// Dead code elimination.
//
//   %a, %b = Loop(%n, %x, %y) (%i, %p, %q) {        %a = Loop(%n, %x) (%i, %p) {
//     yield Neg(%p), Add(%q, %p)              ->      yield Neg(%p)
//   }                                               }
//   return %a                                       return %a
//
// Nodes are visited last to first, so a node is live if it is still used. Only where a lane may be
// dead can dead values feed each other, and only there is liveness propagated.

#include "passes/generic/dce.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <ranges>
#include <vector>

#include "passes/generic/erase_lanes.h"
#include "passes/generic/generic_passes.h"
#include "passes/generic/node_queries.h"
#include "tenon/core.h"

namespace tenon {
namespace {

// A signature may count its passed lanes or fix their number, and only a trial tells which. Those
// of a loop stay, since they decide how often it runs.
bool CanErasePassedLanes(Node& node, const ControlFlow& flow) {
  if (flow.is_loop() || flow.num_passed() == 0) return false;
  Savepoint trial(node.module());
  EraseLane(node, flow.passed(flow.num_passed() - 1));
  const bool follows = node.def().block_signature(node).passed == flow.num_passed() - 1;
  trial.Rollback();
  return follows;
}

class DeadCodeEraser {
 public:
  explicit DeadCodeEraser(Graph& graph) : graph_(graph) {}

  DeadCode Run() {
    SweepBlock(graph_);
    return erased_;
  }

 private:
  // A live node whose blocks are declared. `is_live` runs beside `lanes`.
  struct Flow {
    Node* node = nullptr;
    ControlFlow view;
    std::vector<Lane> lanes;
    std::vector<bool> is_live;
  };

  // Leaves out what the node's blocks do: their nodes are asked themselves.
  bool HasOwnEffect(const Node& node) {
    const OpDef& def = node.def();
    if (def.written_inputs != 0) return true;
    if (node.num_blocks() == 0) return effects_.Of(node) == Effects::kObservable;
    if (!node.op().is_known) return true;
    return (def.effects_of ? def.effects_of(node) : def.effects) == Effects::kObservable;
  }

  void SweepBlock(Block& block) {
    open_blocks_.push_back(&block);
    for (Node* next = block.last(); next != nullptr;) {
      Node& node = *std::exchange(next, next->previous());
      if (node.num_blocks() == 0) {
        if (node.has_uses() || effects_.Of(node) == Effects::kObservable) continue;
        node.Erase();
        ++erased_.nodes;
      } else if (KeepsAllLanes(node)) {
        for (size_t i = node.num_blocks(); i-- > 0;) SweepBlock(node.child(i));
      } else {
        FindLive(node);
        Sweep(node);
      }
    }
    open_blocks_.pop_back();
  }

  // As a branch or a loop does whose outputs are all used.
  bool KeepsAllLanes(const Node& node) {
    if (HasOwnEffect(node)) return true;
    if (!node.has_uses() || !std::ranges::all_of(node.outputs(), &Value::has_uses)) return false;
    const std::optional<ControlFlow> flow = ControlFlow::Of(node);
    return !flow || flow->is_loop() || flow->num_passed() == 0;
  }

  void FindLive(Node& root) {
    root_ = &root;
    flows_.clear();
    flow_of_.clear();
    is_live_node_.resize(graph_.module().node_id_limit());
    is_live_value_.resize(graph_.module().value_id_limit());

    if (HasOwnEffect(root)) MarkNode(root);
    std::vector<Node*> effects;
    for (Block& block : root.children()) {
      for (Node& node : block.Walk()) {
        if (HasOwnEffect(node)) effects.push_back(&node);
      }
    }
    for (Node* node : effects) MarkNode(*node);
    for (Value& output : root.outputs()) {
      if (output.has_uses()) MarkValue(&output);
    }
    Propagate();
    // Keeping a lane can add flows.
    for (size_t i = 0; i < flows_.size(); ++i) {
      KeepArity(flows_[i]);
      Propagate();
    }
  }

  void MarkValue(Value* value) {
    if (value == nullptr || is_live_value_[value->id()]) return;
    const bool is_outside = std::ranges::find(open_blocks_, &value->block()) != open_blocks_.end();
    if (is_outside && value->producer() != root_) return;
    is_live_value_[value->id()] = true;
    pending_.push_back(value);
  }

  void Propagate() {
    while (!pending_.empty()) {
      const Value& value = *pending_.back();
      pending_.pop_back();
      Node* producer = value.producer();
      Node& node = producer != nullptr ? *producer : *value.block().owner();
      MarkNode(node);
      if (node.num_blocks() == 0) continue;
      const auto found = flow_of_.find(&node);
      if (found == flow_of_.end()) continue;
      Flow& flow = flows_[found->second];
      const size_t index = value.index();
      const size_t leading = flow.view.signature().leading_arguments;
      if (producer != nullptr) {
        MarkLane(flow, index < flow.view.num_carried() ? index : index + flow.view.num_passed());
      } else if (index >= leading) {
        MarkLane(flow, index - leading);
      }
    }
  }

  // A live node keeps the nodes around it.
  void MarkNode(Node& innermost) {
    for (Node* node = &innermost; node != nullptr && !is_live_node_[node->id()];
         node = node == root_ ? nullptr : node->block().owner()) {
      is_live_node_[node->id()] = true;
      if (node->num_blocks() != 0 && !HasOwnEffect(*node)) {
        if (const std::optional<ControlFlow> view = ControlFlow::Of(*node)) {
          AddFlow(*node, *view);
          continue;
        }
      }
      for (Value* input : node->inputs()) MarkValue(input);
      for (Block& block : node->children()) {
        for (Value* result : block.results()) MarkValue(result);
      }
    }
  }

  void AddFlow(Node& node, const ControlFlow& view) {
    flow_of_[&node] = flows_.size();
    Flow& flow = flows_.emplace_back(Flow{&node, view, view.lanes(), {}});
    flow.is_live.resize(flow.lanes.size());

    const BlockSignature& signature = view.signature();
    for (size_t i = 0; i < signature.leading_inputs; ++i) MarkValue(node.optional_input(i));
    for (Block& block : node.children()) {
      for (size_t i = 0; i < signature.leading_results; ++i) MarkValue(&block.result(i));
    }
    const bool keeps_passed = !CanErasePassedLanes(node, view);
    for (size_t i = 0; i < flow.lanes.size(); ++i) {
      const Lane::Kind kind = flow.lanes[i].kind;
      if ((kind == Lane::Kind::kPassed && keeps_passed) ||
          (kind == Lane::Kind::kYielded && signature.fixed_yields)) {
        MarkLane(flow, i);
      }
    }
  }

  void MarkLane(Flow& flow, size_t index) {
    if (flow.is_live[index]) return;
    flow.is_live[index] = true;
    const Lane& lane = flow.lanes[index];
    if (lane.input) MarkValue(flow.node->input_slot(*lane.input));
    if (!lane.result) return;
    for (Block& block : flow.node->children()) MarkValue(&block.result(*lane.result));
  }

  // Revives dead lanes until the node has as many inputs and outputs as its operator needs.
  void KeepArity(Flow& flow) {
    size_t inputs = flow.node->num_inputs();
    size_t outputs = flow.node->num_outputs();
    for (size_t i = 0; i < flow.lanes.size(); ++i) {
      if (flow.is_live[i]) continue;
      inputs -= flow.lanes[i].input ? 1 : 0;
      outputs -= flow.lanes[i].output ? 1 : 0;
    }
    const OpDef& def = flow.node->def();
    for (size_t i = 0; i < flow.lanes.size(); ++i) {
      const Lane& lane = flow.lanes[i];
      const bool is_needed =
          (lane.input && inputs < def.inputs.min) || (lane.output && outputs < def.outputs.min);
      if (flow.is_live[i] || !is_needed) continue;
      MarkLane(flow, i);
      inputs += lane.input ? 1 : 0;
      outputs += lane.output ? 1 : 0;
    }
  }

  void Sweep(Node& node) {
    if (!is_live_node_[node.id()]) {
      node.Erase();
      ++erased_.nodes;
      return;
    }
    if (node.num_blocks() == 0) return;
    for (Block& block : node.children()) {
      for (Node* next = block.last(); next != nullptr;) {
        Sweep(*std::exchange(next, next->previous()));
      }
    }
    const auto found = flow_of_.find(&node);
    if (found == flow_of_.end()) return;
    const Flow& flow = flows_[found->second];
    std::vector<Lane> dead;
    for (size_t i = 0; i < flow.lanes.size(); ++i) {
      if (!flow.is_live[i]) dead.push_back(flow.lanes[i]);
    }
    CompactLanes(node, dead);
    erased_.lanes += std::ssize(dead);
  }

  Graph& graph_;
  DeadCode erased_;
  EffectCache effects_;
  // The node in which liveness is being propagated, and the blocks around it.
  Node* root_ = nullptr;
  std::vector<const Block*> open_blocks_;
  std::vector<bool> is_live_node_;
  std::vector<bool> is_live_value_;
  std::vector<const Value*> pending_;
  std::vector<Flow> flows_;
  absl::flat_hash_map<const Node*, size_t> flow_of_;
};

void Dce(Module& module, PassContext& context) {
  if (context.is_idle()) return;
  for (Graph* graph : module.graphs()) {
    const DeadCode erased = EraseDeadCode(*graph);
    if (erased.nodes != 0) context.Count("nodes erased", erased.nodes);
    if (erased.lanes != 0) context.Count("lanes erased", erased.lanes);
  }
  if (const size_t functions = EraseUnusedFunctions(module); functions != 0) {
    context.Count("functions erased", static_cast<int64_t>(functions));
  }
}

}  // namespace

DeadCode EraseDeadCode(Graph& graph) { return DeadCodeEraser(graph).Run(); }

size_t EraseUnusedFunctions(Module& module, Caller at) {
  const std::vector<Graph*> functions = module.functions();
  if (functions.empty()) return 0;
  absl::flat_hash_set<const Graph*> reached;
  std::vector<const Graph*> pending = {&module.main()};
  while (!pending.empty()) {
    const Graph& graph = *pending.back();
    pending.pop_back();
    for (const Node& node : graph.Walk()) {
      // A runtime that lacks a known operator calls the function of its name.
      const Graph* callee = module.FindFunction(node.name());
      if (callee != nullptr && reached.insert(callee).second) pending.push_back(callee);
    }
  }
  for (Graph* function : std::views::reverse(functions)) {
    if (!reached.contains(function)) module.EraseFunction(*function, at);
  }
  return functions.size() - reached.size();
}

void RegisterDce(Registry& registry) {
  registry.AddPass("dce", "Erases nodes, lanes and functions that no result or effect needs", Dce);
}

}  // namespace tenon
