#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <string>
#include <vector>

#include "tenon/passes/surgery.h"

namespace tenon {

/// Says whether a node belongs in a part. It is asked once about each node but constants, in order.
/// A node that it accepts goes with all its blocks; the blocks of any other are partitioned too.
using PartitionPredicate = std::function<bool(const Node&)>;

/// Groups the accepted nodes of each block into as few parts as can each run as one node: no path
/// leaves a part and comes back, and effects keep their order. Takes linear time.
std::vector<std::vector<Node*>> FindParts(const Graph& graph, const PartitionPredicate& accept);

/// How Partition names and chooses its parts.
struct PartitionOptions {
  /// The functions are called DOMAIN::PREFIX_0, DOMAIN::PREFIX_1 and so on.
  std::string domain = "tenon.parts";
  std::string prefix = "part";
  /// Smaller parts stay where they are.
  size_t min_nodes = 1;
  /// How each part is outlined.
  OutlineOptions outline;
};

/// Outlines each part into a function, and returns the calls.
absl::StatusOr<std::vector<Node*>> Partition(Graph& graph, const PartitionPredicate& accept,
                                             const PartitionOptions& options = {},
                                             Caller at = Caller::current());

}  // namespace tenon
