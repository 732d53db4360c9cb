#pragma once

#include <vector>

#include "tenon/ir/graph.h"

namespace tenon {

/// An analysis: the values that may share memory with one that some node writes in place. A node
/// that touches one cannot be merged with another or folded. Free in a module with no such writes.
class MutableValues {
 public:
  /// Get it from `graph.Analysis<MutableValues>()` instead, which caches it.
  explicit MutableValues(const Graph& graph);

  /// False for a value made after the analysis.
  bool Contains(const Value& value) const {
    return value.id() < is_mutable_.size() && is_mutable_[value.id()];
  }
  /// Whether the node, or one nested in it, reads or makes such a value.
  bool Touches(const Node& node) const;

 private:
  std::vector<bool> is_mutable_;
};

}  // namespace tenon
