#pragma once

#include <optional>
#include <string>

#include "tenon/debug/reproducer.h"
#include "tools/check_flags.h"
#include "tools/model_files.h"
#include "tools/pipeline_flags.h"

namespace tenon::cli {

// Whether the results are checked, and with what.
struct CheckRequest {
  bool check = false;
  CheckFlags how;

  void DeclareCheck(Flags& flags);
  // If the model is a reproducer, fills in the flags that were not given, and returns true.
  bool AdoptReproducer(Session& session, const Model& model, PipelineFlags& pipeline);
  debug::CheckOptions MakeOptions(const Session& session, const Graph& graph) const;

  std::optional<debug::Values> replayed_inputs;
};

// What `tenon opt` does around a run of the passes.
struct DebugFlags : CheckRequest {
  std::string on_failure = "stop";
  std::string reproducer;
  std::string report;

  void Declare(Flags& flags);
  // Runs the passes, reports their diagnostics, and writes the files that were asked for.
  RunResult Run(Session& session, const Model& model, const Pipeline& pipeline, RunOptions options,
                const FoldBudget& budget) const;
};

}  // namespace tenon::cli
