#pragma once

#include <absl/container/flat_hash_set.h>

#include <string>
#include <typeindex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tenon/pass/pass_manager.h"

namespace tenon::detail {

class Rounding;

// What lasts for one run of a pipeline.
struct PipelineRun {
  Module& module;
  const RunOptions& options;
  RunResult result;
  // The user's, and those that failed.
  absl::flat_hash_set<std::string> skipped;
  absl::flat_hash_set<std::string> reported;
  std::unordered_map<std::type_index, std::shared_ptr<void>> shared;
  int64_t rewrites = 0;
  // By the journal's number of an inexact rule, and by node id: whether it has declined at that
  // root.
  std::vector<std::vector<bool>> declined;

  bool HasDeclined(uint16_t rule, const Node& root) const {
    return rule < declined.size() && root.id() < declined[rule].size() && declined[rule][root.id()];
  }
  void NoteDeclined(uint16_t rule, const Node& root) {
    if (rule >= declined.size()) declined.resize(rule + 1);
    if (root.id() >= declined[rule].size()) declined[rule].resize(module.node_id_limit());
    declined[rule][root.id()] = true;
  }

  // Leaves out a warning or note that was reported before.
  void Report(Diagnostic diagnostic);
};

// What lasts for one run of one pass.
struct PassRun {
  PipelineRun& pipeline;
  const PipelineStep& step;
  PassStatistics& statistics;
  bool is_idle = false;
  bool refused = false;
  bool was_cancelled = false;
  std::pair<const std::type_info*, std::shared_ptr<void>*> latest_shared;
  // Found by the rewriter, which stops at the first rewrite that breaks the graph.
  std::vector<Violation> violations;
  // The rewriter's, which lasts from one graph of the module to the next.
  std::shared_ptr<Rounding> rounding;

  // PassContext::DidRewrite, which keeps the rule's place in `entry` for the next call.
  void CountRewrite(std::string_view rule, RuleStatistics*& entry);
};

// The rules that the folder's rewrites go by.
inline constexpr std::string_view kFoldRule = "fold";
inline constexpr std::string_view kFoldContentsRule = "fold-shape";
inline constexpr std::string_view kFoldBranchRule = "fold-branch";

// The entry of a map of statistics, made if it is new.
template <class Map>
auto& EntryFor(Map& map, std::string_view name) {
  const auto found = map.find(name);
  return (found != map.end() ? found : map.try_emplace(std::string(name)).first)->second;
}

inline void PassRun::CountRewrite(std::string_view rule, RuleStatistics*& entry) {
  if (entry == nullptr) entry = &EntryFor(statistics.rules, rule);
  ++entry->rewrites;
  ++pipeline.rewrites;
}

}  // namespace tenon::detail
