#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tenon/debug/explore.h"
#include "tenon/pass/pass_manager.h"

namespace tenon::debug::explore {

using Names = std::set<std::string>;

// What the passes are, and on what a graph is run.
struct Trial {
  const Pipeline& pipeline;
  const std::vector<std::string>& skip;
  // If there are any, a graph is run only if one of these fires, or a pass fails.
  Names wanted;
  uint64_t seed = 0;
  int runs = 0;
  // Tried first, where they fit.
  const Values* suspect_inputs = nullptr;
};

struct Judgement {
  // The rules that fired, and the passes without rules that changed the graph.
  Names rules;
  Names passes;
  bool was_compared = false;
  // Why it was not, though something fired.
  std::string obstacle;
  // Without its origin and its case.
  std::optional<Finding> finding;

  const Names& culprits() const { return rules.empty() ? passes : rules; }
};

// Runs the passes on a graph, and the graph before and after them.
class Judge {
 public:
  Judge(Executor& executor, const std::optional<Tolerance>& tolerance)
      : executor_(executor), tolerance_(tolerance) {}

  Judgement Try(const Module& module, const Trial& trial);

 private:
  struct Run {
    Values inputs;
    Values outputs;
    bool is_extreme = false;
  };

  absl::StatusOr<std::vector<Run>> RunOriginal(const Module& module, const Trial& trial);
  absl::StatusOr<std::unique_ptr<Program>> LoadOriginal(const Module& module);
  // Fails if the executor gave up.
  absl::StatusOr<std::optional<Finding>> CompareRuns(const Module& before, const Module& after,
                                                     const std::vector<Run>& runs, bool is_exact);

  Executor& executor_;
  std::optional<Tolerance> tolerance_;
  // Operators with their versions and element types: those that the executor has loaded, and sets
  // of which it lacks one. A failed load costs it a new process.
  Names loaded_;
  std::vector<std::pair<Names, absl::Status>> lacking_;
};

}  // namespace tenon::debug::explore
