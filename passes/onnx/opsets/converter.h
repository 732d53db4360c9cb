#pragma once

// Carries the nodes of a module to another opset, one step of their operator at a time.
//
// A node knows the opset that it was made for, so a graph may hold several on the way. Rules first
// replace each node that would mean something else at the target; what they make is carried on in
// turn. Nodes are taken last to first, so a node's operands are still those that inference knows.
// One last rewrite then gives the target to all nodes.

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "passes/onnx/opsets/change.h"
#include "tenon/ir/journal.h"
#include "tenon/pass/pass.h"

namespace tenon::onnx::opsets {

// A node that cannot be converted, or about whose conversion there is something to say.
struct Finding {
  std::string op;
  std::string reason;
  // Where it is, and its text.
  Diagnostic place;
};

class Converter {
 public:
  enum class Outcome : uint8_t {
    kDone,
    kBlocked,  // See blockers().
    kStopped,  // The pipeline's limit on rewrites was reached.
    kBroken,   // A rule left the graph invalid.
  };

  Converter(PassContext& pass, History& history, int64_t target);

  // Unless it is done, the caller must roll back. Only a `counted` run asks and tells the pass
  // manager about its rewrites.
  Outcome Convert(Module& module, bool counted);
  // Makes only the first rewrites of Convert, and carries what each made back to the opset that the
  // graph has. A graph has one opset, so this is how half a conversion can run. A node that
  // finds no way back stays as it was.
  Outcome Rehearse(Module& module, int64_t rewrites);

  int64_t rewrites() const { return rewrites_; }
  // The number of the last rewrite that a rehearsal carried back.
  int64_t last_returned() const { return last_returned_; }
  // In the order of the model.
  const std::vector<Finding>& blockers() const { return blockers_; }
  const std::vector<Finding>& caveats() const { return caveats_; }

 private:
  template <class Work>
  Outcome Run(Module& module, const Work& for_each_graph);
  void LeaveEarlyOpsets(Graph& graph);
  std::vector<Node*> Survey(Graph& graph);
  void CarryOrErase(std::span<Node* const> unused);
  void CarryOrBlock(Node& node, int64_t to);
  void Carry(Node& node, int64_t to, int depth);
  void CarryStranger(Node& node, int64_t to, int depth);
  bool Apply(std::string_view name, Node& node, int64_t step, int64_t to, int depth);
  bool Fire(const Rule& rule, Node& node);
  bool Spend(std::string_view rule);
  void Finish(Module& module);

  PassContext& pass_;
  History& history_;
  Errand& errand_;
  const int64_t target_;
  // By name, newest first.
  std::map<std::string_view, std::vector<const Rule*>> rules_;
  Knowledge knowledge_;
  bool is_counted_ = false;
  // In a rehearsal: how many more rules may fire.
  std::optional<int64_t> allowance_;
  int64_t rewrites_ = 0;
  int64_t last_returned_ = 0;
  // Of the model's node that is being carried.
  OpName carried_;
  std::string caveat_;
  std::vector<Finding> blockers_;
  std::vector<Finding> caveats_;
};

}  // namespace tenon::onnx::opsets
