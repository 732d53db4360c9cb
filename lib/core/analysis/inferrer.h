#pragma once

#include <absl/container/flat_hash_set.h>

#include <map>
#include <vector>

#include "lib/core/support/id_map.h"
#include "tenon/ir/control_flow.h"
#include "tenon/shape/inference.h"

namespace tenon {

// Stores inferred types in the graph. With facts it works symbolically, and may then learn more
// than the verifier can: a contradiction that this exposes is kept aside until Finish.
class Inferrer {
 public:
  Inferrer(ShapeFacts* facts, Caller at) : facts_(facts), at_(at) {}

  void InferGraph(Graph& graph);
  // The node and its blocks. Only net changes are journaled.
  void Infer(Node& node);
  // The same, without running its hooks again, for one that the verifier has just found settled.
  void InferSettled(Node& node);

  // Whether the node could not be inferred when it was last tried.
  bool IsContradictory(const Node& node) const {
    return !contradictions_.empty() && contradictions_.contains(node.id());
  }
  // The values whose contents changed since the last call.
  bool has_changed_contents() const { return !contents_before_.empty(); }
  std::vector<Value*> TakeChangedContents();
  // Corrects the outputs' shapes and weakens the operands of each contradictory node until the
  // graph verifies again, and returns the contradictions.
  std::vector<Violation> Finish();
  // Whether every value has the type that it had at the start.
  bool ChangedNoType() const;

 private:
  struct Retyped {
    Value* value = nullptr;
    Type before;
  };

  void Sweep(Graph& graph, bool is_repeat);
  bool IsSettled(const Node& node) const { return !is_settled_.empty() && is_settled_[node.id()]; }
  bool CanPassOver(const Node& node) const;
  // All that can happen to a settled node.
  void SimplifySizes(Node& node);
  void Unsettle(const Value& value);
  void InferNode(Node& node);
  void RunHooks(Node& node);
  void InferBlock(Block& block);
  void InferBlocks(Node& node, const ControlFlow& flow);
  void InferLoop(Node& node, const ControlFlow& flow);
  void CheckPorts(Graph& graph);
  void Weaken(const Node& node);

  // The type that the value had before this inferrer first changed it.
  Type Original(const Value& value) const;
  void KeepOriginal(Value& value);
  void Assign(Value& value, Type inferred);
  void Retype(Value& value, Type type);
  Type NameUnknownSizes(const Value& value, Type type) const;
  void StoreContents(Node& node, bool inferred);
  void JournalNetChanges();

  ShapeFacts* facts_;
  Caller at_;
  int loop_depth_ = 0;
  // By node id, and only during InferGraph: see SettledNodes.
  std::vector<bool> is_settled_;
  bool are_all_settled_ = false;
  // Deep loops that have had their try, and did not settle.
  absl::flat_hash_set<const Node*> shapeless_loops_;
  // Types set since the last JournalNetChanges, which the journal does not know yet.
  std::vector<Retyped> unjournaled_;
  IdMap<Retyped> originals_;
  // By node id, which keeps their order the same in every run.
  std::map<uint32_t, Violation> contradictions_;
  // Each change of contents since the last TakeChangedContents, oldest first.
  std::vector<std::pair<Value*, std::optional<Contents>>> contents_before_;
};

}  // namespace tenon
