// Moves what every trip of a loop computes alike to just before the loop.
//
//   Loop(%n, %x) (%a) { yield Add(%a, Exp(%w)) }   ->   %e = Exp(%w)
//                                                       Loop(%n, %x) (%a) { yield Add(%a, %e) }
//
// Only the body's own nodes move: one in a branch may be there because it would fail elsewhere.

#include <absl/container/flat_hash_set.h>

#include "passes/generic/generic_passes.h"
#include "passes/generic/node_queries.h"
#include "tenon/core.h"
#include "tenon/ir/loop_def.h"
#include "tenon/shape/hidden_shapes.h"
#include "tenon/verify/misfits.h"

namespace tenon {
namespace {

constexpr std::string_view kHoistRule = "hoist-invariant";

bool MakesATrip(const Node& loop) {
  const LoopDef& def = *loop.def().loop;
  const Value* condition = def.condition ? loop.optional_input(def.condition->input) : nullptr;
  return (condition == nullptr || TruthOf(condition->constant()) == true) && def.max_trips &&
         def.max_trips(loop).value_or(0) > 0;
}

class InvariantHoister {
 public:
  InvariantHoister(const Graph& graph, PassContext& context)
      : context_(context),
        mutable_values_(graph.Analysis<MutableValues>()),
        hide_shapes_(FindNodesThatHideShapes(graph)) {}

  // Inner loops come first, so that a node can leave several.
  void HoistIn(const Block& block) {
    for (Node& node : block.nodes()) {
      for (const Block& child : node.children()) HoistIn(child);
      // The body of an isolated loop could not read what was hoisted.
      if (node.def().loop != nullptr && node.num_blocks() == 1 && !node.def().isolated) {
        HoistFrom(node);
      }
    }
  }

 private:
  void HoistFrom(Node& loop) {
    const bool makes_a_trip = MakesATrip(loop);
    const auto& cannot_fail = loop.def().loop->cannot_fail;
    for (Node& node : loop.child().nodes()) {
      if (!node.has_uses() || node.def().role == Role::kConstant || !MayMove(node)) continue;
      const std::optional<std::vector<Node*>> constants = ConstantsToTake(node, loop);
      if (!constants || !(makes_a_trip || (cannot_fail && cannot_fail(node))) ||
          !context_.MayRewrite(kHoistRule)) {
        continue;
      }
      const RuleScope scope(loop.module(), kHoistRule);
      for (Node* constant : *constants) constant->MoveBefore(loop);
      node.MoveBefore(loop);
      context_.DidRewrite(kHoistRule);
    }
  }

  // A back end reads a node that stays apart together with its neighbour.
  bool MayMove(const Node& node) {
    return !node.def().stays_apart && !node.has_attribute_reference() &&
           effects_.Of(node) == Effects::kNone && !mutable_values_->Touches(node) &&
           !hide_shapes_.contains(&node) && !IsToleratedMisfit(node);
  }

  // The body's constants that the node reads. Nothing if it reads any other value of the body.
  std::optional<std::vector<Node*>> ConstantsToTake(const Node& node, const Node& loop) {
    std::vector<Node*> constants;
    bool is_invariant = true;
    ForEachNested(node, [&](const Node& reader) {
      for (const Value* input : reader.inputs()) {
        if (input == nullptr || &input->block() != &loop.child()) continue;
        Node* producer = input->producer();
        if (producer != nullptr && producer->def().role == Role::kConstant && MayMove(*producer)) {
          constants.push_back(producer);
        } else {
          is_invariant = false;
        }
      }
    });
    return is_invariant ? std::optional(std::move(constants)) : std::nullopt;
  }

  PassContext& context_;
  std::shared_ptr<const MutableValues> mutable_values_;
  absl::flat_hash_set<const Node*> hide_shapes_;
  EffectCache effects_;
};

void HoistInvariants(Graph& graph, PassContext& context) {
  InvariantHoister(graph, context).HoistIn(graph);
}

}  // namespace

void RegisterHoistInvariants(Registry& registry) {
  registry.AddPass("hoist-invariants", "Moves what every trip computes alike out of its loop",
                   HoistInvariants);
}

}  // namespace tenon
