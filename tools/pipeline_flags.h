#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tenon/pass/pass_manager.h"
#include "tenon/rewrite/rewriter.h"
#include "tools/command.h"

namespace tenon::cli {

// Which passes run, and how.
struct PipelineFlags {
  std::string passes;
  std::string verify;
  std::vector<std::string> skip;
  bool exact = false;
  std::string fold_budget;
  std::optional<int64_t> fold_work;

  void Declare(Flags& flags);
  // `fallback` is the pipeline if --passes was not given.
  Pipeline MakePipeline(Session& session, std::string_view fallback) const;
  // The first of --passes, if it takes an invalid model; otherwise empty.
  Pipeline LeadingRepair(Session& session) const;
  // The options borrow from this object.
  RunOptions MakeOptions(const Session& session);

  FoldBudget budget;
};

// The names in a flag that may be repeated, and may hold several with commas between.
std::vector<std::string> SplitNames(const std::vector<std::string>& values);

Exit ExitFor(RunOutcome outcome);

}  // namespace tenon::cli
