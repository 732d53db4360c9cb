#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <span>
#include <vector>

#include "tenon/ir/journal.h"
#include "tenon/rewrite/rule.h"

namespace tenon {

int64_t PortsForConstant(const Node& node);

// What it takes to build the node.
[[gnu::always_inline]] inline int64_t SizeInPorts(const Node& node) {
  return static_cast<int64_t>(node.num_inputs() + node.num_outputs()) +
         (node.def().role == Role::kConstant ? PortsForConstant(node) : 0);
}

// Keeps a rule from building a wide node or a large constant anew for each small step. Other
// rewrites may lay bare its work one piece at a time:
//
//   Concat(Identity(Concat(Identity(Concat(a, b)), c)), d)
//
// So a rule that has built a few times the graph's size waits until the wave has passed. By then it
// sees all the pieces at once. Each wave allows far more than the last, so no rule waits for long.
class Pacing {
 public:
  // With the SizeInPorts of the graph's nodes.
  explicit Pacing(int64_t ports);

  // If so, it keeps the root for the next wave.
  bool MustWait(const Rule& rule, Node& root) { return !spent_.empty() && HasSpentAll(rule, root); }
  void Charge(const Rule& rule, std::span<const Edit> edits);
  // What a rule has merged out of several siblings waits for the next wave before that rule merges
  // it again. Many siblings so make a balanced tree, and not one node that grows a step at a time.
  void NoteMerge(const Rule& rule, std::span<const Edit> edits);
  bool HasJustMerged(const Rule& rule, Node& root);
  // The roots that have waited; none when the work is done.
  std::vector<Node*> StartNextWave();

 private:
  bool HasSpentAll(const Rule& rule, Node& root);

  int64_t allowance_;
  absl::flat_hash_map<const Rule*, int64_t> spent_;
  absl::flat_hash_set<std::pair<const Rule*, const Node*>> merged_;
  std::vector<Node*> waiting_;
};

}  // namespace tenon
