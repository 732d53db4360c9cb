#pragma once

#include <cstdint>
#include <string>

#include "tenon/ir/graph.h"

namespace tenon {

/// An analysis: what a graph and the functions that it calls hold and compute. Get it from
/// `graph.Analysis<Cost>()`.
struct Cost {
  /// Counts in one walk of the graph and its functions.
  explicit Cost(const Graph& graph);

  /// Nodes at every depth but constants. A function's count once, however often it is called.
  int64_t operators = 0;
  /// The elements of constant tensors and of the inputs' defaults, and their bytes.
  int64_t parameters = 0;
  int64_t parameter_bytes = 0;
  /// Of one run, by OpDef::multiply_adds: each call counts, and each block once. It is symbolic
  /// where the shapes are.
  Dim multiply_adds = 0;
  /// How many nodes that leaves out, since their shapes are not known.
  int64_t num_uncounted = 0;
};

/// A few lines for people: the cost, and the peak memory that Liveness gives.
std::string SummarizeCost(const Graph& graph);

}  // namespace tenon
