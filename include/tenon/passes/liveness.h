#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "tenon/ir/graph.h"

namespace tenon {

/// The steps at which a value must be in memory, both ends included.
struct LiveRange {
  /// Positions in Liveness::steps.
  size_t first = 0;
  size_t last = 0;

  /// Whether they share a step, so that their values cannot share memory.
  bool Overlaps(const LiveRange& other) const { return first <= other.last && other.first <= last; }
  /// Field by field.
  bool operator==(const LiveRange&) const = default;
};

/// An analysis: when each value is alive if the nodes run in order, one a step, and the most memory
/// that takes. Get it from `graph.Analysis<Liveness>()`.
///
/// A node's inputs and outputs are alive together. What a node's blocks read from outside stays
/// alive until its last nested step, and a value stays alive while a view of it is. A call is one
/// step, during which its function needs the most that it ever does.
class Liveness {
 public:
  /// Looks at the graph as it is now, and does not follow edits.
  explicit Liveness(const Graph& graph);

  /// The node of each step, in the order of Block::Walk.
  const std::vector<const Node*>& steps() const { return steps_; }
  /// Throws IrError for a value that was not in the graph.
  LiveRange range(const Value& value, Caller at = Caller::current()) const;

  /// The most bytes of tensors that are alive at one step. Constants do not count, and a named
  /// size such as `batch` counts as 1.
  int64_t peak_bytes() const { return peak_bytes_; }
  /// The first node that runs with that much; null in an empty graph.
  const Node* peak_node() const { return peak_node_; }
  /// Whether any size was counted as 1 in that way.
  bool has_symbolic_sizes() const { return has_symbolic_sizes_; }
  /// How many values the peak leaves out, since their type gives no size.
  size_t num_unsized() const { return num_unsized_; }

 private:
  struct Survey;
  Liveness() = default;

  std::vector<const Node*> steps_;
  std::vector<std::optional<LiveRange>> ranges_;
  uint32_t first_id_ = 0;
  int64_t peak_bytes_ = 0;
  const Node* peak_node_ = nullptr;
  size_t num_unsized_ = 0;
  bool has_symbolic_sizes_ = false;
};

/// The bytes of a tensor, if its type tells them once each named size is `named_size`.
std::optional<int64_t> SizeInBytes(Type type, std::optional<int64_t> named_size = std::nullopt);

}  // namespace tenon
