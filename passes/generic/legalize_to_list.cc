// The pass `legalize`, whose target is a list of operator names.

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "passes/generic/dce.h"
#include "passes/generic/generic_passes.h"
#include "passes/generic/operator_list.h"
#include "tenon/passes/legalize.h"

namespace tenon {
namespace {

// A body may be untyped and refer to attributes, so it can be expanded only once it is inlined.
void ExcludeFunctionsWithIllegalBodies(const Module& module, OperatorList& legal) {
  absl::flat_hash_map<const Graph*, std::vector<const Graph*>> callers;
  std::vector<const Graph*> pending;
  for (const Graph* function : module.functions()) {
    for (const Node& node : function->Walk()) {
      if (!legal.Contains(node)) pending.push_back(function);
      if (const Graph* callee = node.callee()) callers[callee].push_back(function);
    }
  }
  absl::flat_hash_set<const Graph*> excluded;
  while (!pending.empty()) {
    const Graph* function = pending.back();
    pending.pop_back();
    if (!excluded.insert(function).second) continue;
    legal.Exclude(function->name());
    pending.insert(pending.end(), callers[function].begin(), callers[function].end());
  }
}

absl::Status LegalizeToList(Module& module, PassContext& context) {
  absl::StatusOr<OperatorList> legal = OperatorList::FromOptions(context, "legal", "illegal");
  if (!legal.ok()) return legal.status();
  if (legal->is_exclusion()) ExcludeFunctionsWithIllegalBodies(module, *legal);
  Registry& registry = module.context().registry();
  Target target{.is_legal = legal->AsTarget(),
                .fold = true,
                .simplifications = {&registry.rules("peephole")},
                .max_unrolled_nodes = context.option("max-unrolled").AsInt()};
  if (const RuleSet& rules = registry.rules("legalize"); !rules.rules().empty()) {
    target.rules = {&rules};
  }
  EraseDeadCode(module.main());
  const auto run = context.option("partly").AsBool() ? LegalizePartly : Legalize;
  if (absl::Status status = run(module.main(), context, target); !status.ok()) return status;
  EraseUnusedFunctions(module);
  if (context.option("record").AsBool()) legal->Record(module);
  return absl::OkStatus();
}

}  // namespace

void RegisterLegalize(Registry& registry) {
  OperatorList::RegisterRecord(registry);
  registry.AddPass("legalize", "Rewrites the model to a list of operators", LegalizeToList)
      .Option("legal", std::vector<std::string>(), "The only operators that may remain")
      .Option("illegal", std::vector<std::string>(), "Or: the operators that must go")
      .Option("record", true,
              "Keep the list in the model's metadata, so that later runs respect it")
      .Option("max-unrolled", Target().max_unrolled_nodes,
              "The most nodes that unrolling one illegal loop may make")
      .Option("partly", false, "Keep what cannot be made legal, instead of refusing the model");
}

}  // namespace tenon
