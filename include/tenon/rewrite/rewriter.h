#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "tenon/pass/pass.h"
#include "tenon/rewrite/rule.h"

namespace tenon {

/// What all folds of one run of a pipeline may spend together. Lend one through RunOptions to
/// change it.
struct FoldBudget {
  /// How many bytes folding may add to the model's constants, net of those that it frees. By
  /// default 4% of what they take at the first fold, and at least 48 KiB.
  std::optional<int64_t> bytes;
  /// Elementary operations.
  int64_t work = int64_t{1} << 32;
};

/// The operators that later passes may introduce. `legalize` sets it, as
/// `context.shared<RewriteTarget>()`, so that no fusion rebuilds what it took apart.
struct RewriteTarget {
  /// Empty if all are legal.
  std::function<bool(const Node&)> is_legal;
};

/// What Rewrite does.
struct RewriteOptions {
  /// Tried in this order. They must outlive the call.
  std::vector<const RuleSet*> rules;
  /// Folds nodes with constant operands, tensors with known contents, and decided branches.
  bool fold = false;
  /// Keeps symbolic shapes and contents up to date, for the rules and the folder. Without it, rules
  /// see the stored types, and only new nodes are inferred.
  bool infer_shapes = true;
  /// If set, rules are tried only on the roots that it accepts.
  std::function<bool(const Node&)> only;
  /// Undoes a rewrite that makes a node which the RewriteTarget rejects.
  bool respect_target = true;
};

/// Infers, folds and rewrites on one worklist until nothing applies, and erases the nodes that this
/// leaves unused. Fails if the rules never settle, naming those that kept firing.
absl::Status Rewrite(Graph& graph, PassContext& context, const RewriteOptions& options);

/// Applies one set of rules.
absl::Status Rewrite(Graph& graph, PassContext& context, const RuleSet& rules);

}  // namespace tenon
