#pragma once

// Where an inexact rewrite cannot change a model's answer. Two analyses of the whole module decide,
// from the operators' hooks `sensitivity` and `noise`, through blocks and calls:
//
//   backward: which deviations of a value would matter, because it reaches a step or a divisor
//   forward:  whether a value is noisy already, because it comes from a layer that sums in any
//   order
//
// Neither has a budget. A value's facts change at most twice, so both take linear time.

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "lib/core/pass/pass_run.h"
#include "tenon/ir/control_flow.h"
#include "tenon/ir/journal.h"

namespace tenon::detail {

class Rounding {
 public:
  explicit Rounding(const Module& module);

  // Takes in edits that were kept. Facts only grow: what a rewrite has made harmless stays
  // sensitive until the next analysis.
  void Update(std::span<const Edit> edits);
  // False for a node that was made since the last update.
  bool Knows(const Node& node) const { return node.id() < nodes_.size(); }
  // Whether the model's answer stays if the node's results deviate so.
  bool Tolerates(const Node& node, Deviation deviation);

  // The module's revision when it was last known to be up to date.
  uint64_t revision = 0;

 private:
  enum class Answer : uint8_t { kUnasked, kNo, kYes };
  struct ValueFacts {
    Deviation sensitivity = Deviation::kNone;
    Answer is_noisy = Answer::kUnasked;
  };
  struct NodeFacts {
    Deviation in_outputs = Deviation::kNone;
    std::optional<Noise> noise;
    // Its results are the same in every run.
    bool is_fixed = false;
  };
  struct FunctionFacts {
    std::vector<const Node*> calls;
    std::vector<Deviation> in_results;
  };
  // A value is noisy if any, or all, of its sources are.
  struct Sources {
    std::vector<const Value*> values;
    bool needs_all = false;
  };

  void Grow();
  void Add(const Node& node);
  void Reconsider(const Node& node);
  void Reconsider(const Node& node, size_t input);
  void Reconsider(const Node& owner, const Lane& lane);
  Deviation Required(const Node& node, size_t input);
  Deviation RequiredOfResult(const Block& block, size_t result);
  Deviation RequiredOfLane(const Node& owner, const std::optional<Lane>& lane);
  void Spread(const Value& value);
  void Settle();

  Noise NoiseOf(const Node& node);
  Sources SourcesOf(const Value& value);
  bool IsNoisy(const Value& value);

  const Module& module_;
  std::vector<ValueFacts> values_;
  std::vector<NodeFacts> nodes_;
  absl::flat_hash_map<const Graph*, FunctionFacts> functions_;
  // Values that have become more sensitive, which their sources do not know yet.
  std::vector<const Value*> pending_;
};

// Answers for one run of the rewriter. The analyses are made at the first question, and follow the
// edits since `start`. Ask only between rewrites.
class RoundingGate {
 public:
  RoundingGate(PassRun& run, const Savepoint& start);

  bool Allows(const Node& node, Deviation deviation);
  // Leaves the analyses to the run on the module's next graph.
  void Finish(bool was_undone);

 private:
  void CatchUp();

  PassRun& run_;
  const Savepoint& start_;
  size_t edits_read_ = 0;
};

}  // namespace tenon::detail
