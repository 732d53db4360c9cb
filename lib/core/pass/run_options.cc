#include "lib/core/pass/run_options.h"

#include <absl/strings/str_cat.h>

#include "lib/core/pass/pass_run.h"
#include "lib/core/pass/registry_state.h"
#include "lib/core/support/access.h"
#include "lib/core/support/strings.h"

namespace tenon {
namespace {

std::vector<std::string> SkippableNames(const Registry& registry) {
  std::vector<std::string> names = {std::string(detail::kFoldRule),
                                    std::string(detail::kFoldContentsRule),
                                    std::string(detail::kFoldBranchRule)};
  for (const Pass* pass : registry.passes()) names.push_back(pass->name);
  for (const auto& [name, group] : detail::Access::state(registry).rule_groups) {
    group.append_names(names);
  }
  return names;
}

// Nothing if each rule to explain is known.
std::optional<RunResult> RefuseUnknownRule(const Registry& registry, const RunOptions& options) {
  if (options.explain.empty()) return std::nullopt;
  std::vector<std::string> known;
  for (const auto& [name, group] : detail::Access::state(registry).rule_groups) {
    group.append_names(known);
  }
  for (const std::string& name : options.explain) {
    if (Names(known, name) || UnregisteredRule(name, registry)) continue;
    const std::string suggestion = Suggest(name, known);
    return BadPipeline(absl::StrCat(
        "no rule is named '", name, "'",
        suggestion.empty() ? "; write PASS/RULE for one of a pass's own set" : suggestion));
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> UnregisteredRule(std::string_view name, const Registry& registry) {
  const size_t slash = name.find('/');
  if (slash == name.npos || registry.FindPass(name.substr(0, slash)) == nullptr)
    return std::nullopt;
  return std::string(name.substr(slash + 1));
}

std::optional<RunResult> RefuseOptions(const Registry& registry, const RunOptions& options) {
  if (!(options.pass_timeout.value_or(1) > 0))
    return BadPipeline("a pass's timeout must be above 0");
  if (auto refusal = RefuseUnknownRule(registry, options)) return refusal;
  if (options.skip.empty()) return std::nullopt;
  const std::vector<std::string> known = SkippableNames(registry);
  for (const std::string& name : options.skip) {
    if (Names(known, name) || UnregisteredRule(name, registry)) continue;
    return BadPipeline(absl::StrCat("no pass or rule is named '", name, "'", Suggest(name, known)));
  }
  return std::nullopt;
}

}  // namespace tenon
