// The passes that only choose what the rewriter does.

#include "passes/generic/generic_passes.h"
#include "passes/generic/operator_list.h"
#include "tenon/core.h"

namespace tenon {
namespace {

// A model that an earlier run legalized stays legal.
absl::Status RewriteForTarget(Graph& graph, PassContext& context, const RewriteOptions& options) {
  auto& target = context.shared<RewriteTarget>();
  if (!target.is_legal) {
    if (const auto legal = OperatorList::Recorded(graph.module())) target = {legal->AsTarget()};
  }
  return Rewrite(graph, context, options);
}

absl::Status Fold(Graph& graph, PassContext& context) {
  return RewriteForTarget(graph, context, {.fold = true});
}

absl::Status Peephole(Graph& graph, PassContext& context) {
  return RewriteForTarget(graph, context,
                          {.rules = {&context.context().registry().rules("peephole")}});
}

absl::Status Simplify(Graph& graph, PassContext& context) {
  Registry& registry = context.context().registry();
  return RewriteForTarget(
      graph, context,
      {.rules = {&registry.rules("peephole"), &registry.rules("simplify")}, .fold = true});
}

}  // namespace

void RegisterRewriteDrivers(Registry& registry) {
  registry.AddPass("fold", "Computes constant values, and takes decided branches", Fold);
  registry.AddPass("peephole", "Removes no-ops and shortens chains", Peephole);
  registry.AddPass("simplify", "Infers shapes, folds, and applies all rules, on one worklist",
                   Simplify);
}

}  // namespace tenon
