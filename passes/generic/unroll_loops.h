#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/status/statusor.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tenon/ir/clone.h"

namespace tenon {

// Replaces loops of one graph by a copy of the body for each trip.
class LoopUnroller {
 public:
  // `takes_inner` chooses among the loops in those copies, which may be decided only there.
  LoopUnroller(const Graph& graph, std::function<bool(const Node&)> takes_inner)
      : graph_(graph), takes_inner_(std::move(takes_inner)) {}

  // Returns the nodes that take the loop's place. Or says why the loop stays, and changes nothing.
  absl::StatusOr<std::vector<Node*>> Unroll(Node& loop, int64_t max_nodes);
  // For a loop that it was given or met in a copy. Empty for any other.
  std::string WhyItStays(const Node& loop) const;

 private:
  // What is asked of the whole graph, once there is a loop to unroll.
  struct Survey {
    bool has_writes = false;
    absl::flat_hash_set<const Node*> hide_shapes;
  };

  absl::StatusOr<std::vector<Value*>> Replace(Node& loop, const Node& original);
  absl::StatusOr<int64_t> CountTrips(Node& loop);
  absl::StatusOr<std::vector<Value*>> CopyTrip(Node& loop, int64_t trip,
                                               const std::vector<Value*>& previous);
  std::optional<std::vector<Value*>> UnrollInner(Node& copy, const Node& original);
  absl::Status TooLarge() const;
  int64_t NodesLeft() const;

  bool DividesByKnownZero(const Node& node);
  bool LeadToDivisionByZero(const std::vector<Value*>& values);

  // Null unless the value follows from constants, in small and exact steps.
  const Attribute* Known(const Value& value);
  void Fold(const Node& node);

  const Graph& graph_;
  std::function<bool(const Node&)> takes_inner_;
  std::optional<Survey> survey_;
  int64_t max_nodes_ = 0;
  uint32_t first_id_ = 0;
  absl::flat_hash_map<const Node*, absl::Status> refusals_;
  // Null for a value that is not known.
  absl::flat_hash_map<const Value*, Attribute> known_;
};

}  // namespace tenon
