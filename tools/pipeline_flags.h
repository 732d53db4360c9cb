#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tenon/driver/optimize.h"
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
  std::optional<double> pass_timeout;

  void Declare(Flags& flags);
  // Call it before reading the model: nothing may be written until all inputs are known.
  OptimizeOptions MakeOptions(Session& session) const;
  // If the model is a reproducer, fills in what no flag gave, and returns true.
  bool AdoptReproducer(Session& session, Model& model, OptimizeOptions& options) const;
};

void DeclarePassTimeout(Flags& flags, std::optional<double>& seconds);

// The names in a flag that may be repeated, and may hold several with commas between.
std::vector<std::string> SplitNames(const std::vector<std::string>& values);

// The command line that replays a reproducer.
std::string ReplayCommand(const Session& session, const std::string& reproducer);

}  // namespace tenon::cli
