#pragma once

// What a run of a pipeline has learnt about the rules in RunOptions::explain.

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "lib/core/pass/pass_run.h"

namespace tenon::detail {

// Why a rule did not fire at one node.
struct NearMiss {
  // Greater is nearer.
  int nearness = 0;
  // The same for misses of one kind.
  std::string cause;
  Diagnostic note;
};

struct RuleExplanation {
  // The operators at the roots of its patterns. Empty if no pass had the rule.
  std::set<std::string> roots;
  // The latest, by the root's id.
  std::map<uint32_t, NearMiss> misses;
  // The ids of the nodes that the rule made itself, which it is no miss to leave alone.
  std::set<uint32_t> own_nodes;
};

// One of the objects that a pipeline's passes share.
struct Explanations {
  std::map<std::string, RuleExplanation, std::less<>> by_rule;
  // All that passes had, to suggest from.
  std::set<std::string> rule_names;
};

// The rule in "RULE" or "PASS/RULE".
std::string_view ExplainedRule(std::string_view asked, const Registry& registry);

// Adds the notes to the run's result.
void ReportExplanations(PipelineRun& run);

}  // namespace tenon::detail
