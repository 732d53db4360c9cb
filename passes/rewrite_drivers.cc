// The passes that only choose what the rewriter does.

#include "passes/generic_passes.h"
#include "tenon/core.h"

namespace tenon {
namespace {

absl::Status Fold(Graph& graph, PassContext& context) {
  return Rewrite(graph, context, {.fold = true});
}

absl::Status Peephole(Graph& graph, PassContext& context) {
  return Rewrite(graph, context, context.context().registry().rules("peephole"));
}

absl::Status Simplify(Graph& graph, PassContext& context) {
  Registry& registry = context.context().registry();
  return Rewrite(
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
