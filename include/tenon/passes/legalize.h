#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tenon/pass/pass.h"
#include "tenon/rewrite/rule.h"

namespace tenon {

/// Lets a node compute in another type: its operands are cast to that, and its outputs back. Casts
/// between two converted nodes cancel, so they remain only at the edges.
struct TypeConversion {
  /// The type to use instead, or nothing to leave it.
  std::function<std::optional<Type>(Type)> convert;
  /// Builds `value` as a `to`, in either direction. What it builds must become legal too.
  std::function<Value*(Builder&, Value& value, Type to)> cast;
};

/// What a graph must be made of, and the ways to get there. For an illegal node they are tried in
/// the order of these fields, again and again until nothing more applies.
struct Target {
  /// For messages: "the target 'npu'".
  std::string name = "the target";
  /// Whether a node may stay. Later passes keep a copy, so it must own what it refers to.
  std::function<bool(const Node&)> is_legal;
  /// Folds constants on the way, which definitions of operators often count on.
  bool fold = false;
  /// As RewriteOptions::infer_shapes.
  bool infer_shapes = true;
  /// Rules that fire only where all that they build is legal, such as the group "peephole". They
  /// also tidy the legal nodes that definitions leave.
  std::vector<const RuleSet*> simplifications;
  /// Rules that may build illegal nodes, for other rules to take further.
  std::vector<const RuleSet*> rules;
  /// One is kept where the node then verifies and is legal.
  std::vector<TypeConversion> conversions;
  /// Replaces a node by its OpDef::expand, a call by its function's body, and a loop by its trips.
  bool expand = true;
  /// Optional: limits that to some nodes. With LegalizePartly, a node that cannot become legal
  /// anyway is better left whole.
  std::function<bool(const Node&)> should_expand;

  /// Converts the types of the graph's inputs and outputs too. The pass must declare
  /// ChangesInterface.
  bool convert_interface = false;
  /// Optional: why a node is still illegal, such as "dilation is not supported".
  std::function<std::string(const Node&)> explain;
  /// The most nodes that unrolling one illegal loop may make.
  int64_t max_unrolled_nodes = 100'000;
};

/// Makes every node legal, or reports each that is not and refuses the model. Sets the
/// RewriteTarget, so that later passes of the pipeline keep the graph legal.
absl::Status Legalize(Graph& graph, PassContext& context, const Target& target);

/// The same, but what cannot be made legal just stays: for Partition, or for a later stage.
absl::Status LegalizePartly(Graph& graph, PassContext& context, const Target& target);

/// The illegal nodes at every depth, in order.
std::vector<Node*> FindIllegal(const Graph& graph, const Target& target);

/// One error for each operator among `nodes`, with its count and every location.
std::vector<Diagnostic> DescribeIllegal(const std::vector<Node*>& nodes, const Target& target);

}  // namespace tenon
