#include "lib/core/pass/explanations.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "tenon/pass/registry.h"
#include "tenon/support/wording.h"

namespace tenon::detail {
namespace {

constexpr size_t kMostMissesShown = 3;

std::string Verdict(const PipelineRun& run, const Explanations& all, std::string_view rule,
                    const RuleExplanation& own) {
  int64_t rewrites = 0;
  for (const PassStatistics& pass : run.result.statistics) {
    if (const auto found = pass.rules.find(rule); found != pass.rules.end()) {
      rewrites += found->second.rewrites;
    }
  }
  if (rewrites > 0) {
    return absl::StrCat(
        "fired ", Plural(rewrites, "time"),
        own.misses.empty() ? "" : ", and missed " + Plural(own.misses.size(), "node"));
  }
  if (run.skipped.contains(std::string(rule))) return "did not fire: it is skipped";
  if (!own.misses.empty()) return "did not fire: it missed " + Plural(own.misses.size(), "node");
  if (!own.roots.empty()) {
    return absl::StrCat("did not fire: its root, ", absl::StrJoin(own.roots, " | "),
                        ", never occurs");
  }
  const std::vector<std::string> names(all.rule_names.begin(), all.rule_names.end());
  return "did not fire: no pass of this pipeline tried it" + Suggest(rule, names);
}

// The first of each cause, the nearest first.
std::vector<Diagnostic> NearestMisses(const RuleExplanation& explanation) {
  std::vector<const NearMiss*> misses;
  std::map<std::string_view, size_t> counts;
  for (const auto& [root, miss] : explanation.misses) {
    misses.push_back(&miss);
    ++counts[miss.cause];
  }
  std::ranges::stable_sort(misses, std::greater(), &NearMiss::nearness);
  std::vector<Diagnostic> notes;
  for (const NearMiss* miss : misses) {
    const size_t count = std::exchange(counts[miss->cause], 0);
    if (count == 0) continue;
    Diagnostic& note = notes.emplace_back(miss->note);
    if (count > 1) note.notes.push_back("likewise at " + Plural(count - 1, "other node"));
    if (notes.size() == kMostMissesShown) break;
  }
  return notes;
}

}  // namespace

std::string_view ExplainedRule(std::string_view asked, const Registry& registry) {
  const size_t slash = asked.find('/');
  const bool names_pass =
      slash != asked.npos && registry.FindPass(asked.substr(0, slash)) != nullptr;
  return names_pass ? asked.substr(slash + 1) : asked;
}

void ReportExplanations(PipelineRun& run) {
  if (run.options.explain.empty()) return;
  std::shared_ptr<void>& slot = run.shared[typeid(Explanations)];
  if (slot == nullptr) slot = std::make_shared<Explanations>();
  Explanations& all = *static_cast<Explanations*>(slot.get());
  std::set<std::string_view> done;
  for (const std::string& asked : run.options.explain) {
    const std::string_view rule = ExplainedRule(asked, run.module.context().registry());
    if (!done.insert(rule).second) continue;
    const RuleExplanation& own = EntryFor(all.by_rule, rule);
    std::vector<Diagnostic>& notes = run.result.diagnostics;
    notes.push_back({.severity = Severity::kNote,
                     .title = absl::StrCat("the rule '", rule, "' ", Verdict(run, all, rule, own)),
                     .code = "explain",
                     .rule = std::string(rule)});
    if (run.skipped.contains(std::string(rule))) continue;
    for (Diagnostic& note : NearestMisses(own)) notes.push_back(std::move(note));
  }
}

}  // namespace tenon::detail
