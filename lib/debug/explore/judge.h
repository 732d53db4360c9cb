#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/debug/explore/disagreement.h"
#include "lib/debug/explore/pass_runner.h"
#include "tenon/debug/explore.h"

namespace tenon::debug::explore {

// What the passes are, and on what a graph is run.
struct Trial {
  const PassTestInput& origin;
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
  // It verifies, but nothing that is wanted fires.
  bool is_near_miss = false;
  bool was_compared = false;
  // Why it was not, though something fired.
  std::string obstacle;
  // Without its origin and its case.
  std::optional<Finding> finding;
  bool hangs = false;

  const Names& culprits() const { return rules.empty() ? passes : rules; }
};

// Runs the passes on a graph, and the graph before and after them.
class Judge {
 public:
  Judge(Context& context, Executor& executor, const std::optional<Tolerance>& tolerance)
      : context_(context), passes_(context), executor_(executor), tolerance_(tolerance) {}

  Judgement Try(std::string_view text, const Trial& trial);
  const std::map<std::string, std::string>& disagreements() const { return disagreements_; }

 private:
  struct Run {
    Values inputs;
    Values outputs;
    bool is_extreme = false;
    bool is_special = false;
  };

  // Notes what was found, if anything was.
  bool Excuses(const std::optional<Disagreement>& found);
  void Compare(const Module& before, std::string_view text, const Optimized& result,
               const Trial& trial, Executor& executor, Judgement& judgement);
  absl::StatusOr<std::vector<Run>> RunOriginal(const Module& module, const Trial& trial,
                                               Executor& executor);
  absl::StatusOr<std::unique_ptr<Program>> LoadOriginal(const Module& module, Executor& executor);
  // Fails if the executor cannot tell.
  absl::StatusOr<std::optional<Finding>> CompareRuns(const Module& before, const Optimized& result,
                                                     const std::vector<Run>& runs,
                                                     Executor& executor, bool is_exact);

  Context& context_;
  PassRunner passes_;
  Executor& executor_;
  std::unique_ptr<Executor> kernels_ = MakeFoldingExecutor(kKernelAllowance);
  std::optional<Tolerance> tolerance_;
  // Operators with their versions and element types: those that the executor has loaded, and sets
  // of which it lacks one. A failed load costs it a new process.
  Names loaded_;
  std::vector<std::pair<Names, absl::Status>> lacking_;
  std::map<std::string, std::string> disagreements_;
};

}  // namespace tenon::debug::explore
