#pragma once

#include <absl/container/flat_hash_map.h>

#include <utility>
#include <vector>

#include "tenon/ir/graph.h"

namespace tenon {

// Sizes that some operator forces to be equal, so that they are in every run that does not fail.
// A symbol or a broadcast gives way to a simpler one.
class EqualSizes {
 public:
  // Takes in that `difference` is 0. Returns whether that was new, and of a form that it can use.
  bool AddZero(Dim difference);
  bool empty() const { return simpler_.empty(); }
  // The type with the simplest of its equals for each size.
  Type Simplest(Type type) const { return simpler_.empty() ? type : Replace(type); }

  // A rewrite may remove the operator, and what it forced still holds wherever the original runs.
  // So the graph remembers it, in an annotation.
  void Recall(const Graph& graph);
  void Remember(Graph& graph, Caller at) const;
  // For when the inputs' symbols get another meaning.
  static void Forget(Graph& graph, Caller at = Caller::current());

 private:
  Dim Simplest(Dim size) const;
  Type Replace(Type type) const;

  absl::flat_hash_map<const detail::DimExpr*, Dim> simpler_;
  // The same, in the order of learning.
  std::vector<std::pair<Dim, Dim>> pairs_;
  size_t recalled_ = 0;
};

}  // namespace tenon
