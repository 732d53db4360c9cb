#include "lib/core/pass/repair_hints.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/pass/pass_run.h"
#include "lib/core/support/access.h"
#include "tenon/pass/registry.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

// What is still wrong after the pass; nothing if it fails.
std::optional<std::vector<Violation>> TryRepair(Module& module, const Pass& pass) {
  const RunOptions options;
  const PipelineStep step{.pass = &pass};
  detail::PipelineRun pipeline{module, options};
  PassStatistics statistics;
  detail::PassRun run{pipeline, step, statistics};
  auto context = detail::Access::Make<PassContext>(run);
  try {
    if (!pass.run(module, context).ok()) return std::nullopt;
  } catch (...) {
    // The user did not ask for this pass, so its failure is not theirs to see.
    return std::nullopt;
  }
  return Verify(module);
}

}  // namespace

void HintAtRepairs(Module& module, std::span<const Violation> violations,
                   std::span<Diagnostic> errors) {
  for (const Pass* pass : module.context().registry().passes()) {
    const auto is_accepted = [pass](const Violation& violation) {
      return std::ranges::find(pass->repairs, violation.invariant) != pass->repairs.end();
    };
    if (!std::ranges::all_of(violations, is_accepted)) continue;
    Savepoint trial(module);
    const std::optional<std::vector<Violation>> left = TryRepair(module, *pass);
    trial.Rollback();
    if (!left) continue;
    absl::flat_hash_set<const Node*> still_wrong;
    for (const Violation& violation : *left) still_wrong.insert(violation.node);
    for (size_t i = 0; i < errors.size(); ++i) {
      if (still_wrong.contains(violations[i].node)) continue;
      errors[i].hints.push_back(
          {.before = absl::StrCat("the pass '", pass->name, "' can mend this",
                                  left->empty() ? "" : ", though not all that is wrong",
                                  ": run it first, as with "),
           .option = "passes",
           .value = pass->name});
    }
  }
}

}  // namespace tenon
