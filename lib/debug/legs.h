#pragma once

// Passes that lose accuracy cut a run into legs. Each is compared with what came just before
// it, so that a loss neither hides another pass's fault nor is taken for one.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tenon/pass/pass_manager.h"

namespace tenon::debug {

// Some of the runs of passes that changed the module, counted from 0.
struct RunRange {
  size_t begin = 0;
  size_t end = 0;
};

// One run of a pass that loses accuracy, or all runs between two such.
struct Leg {
  RunRange runs;
  // The module at its end; null for the last, which ends with the result.
  std::unique_ptr<Module> after;
  // The rest is set only for a loss.
  std::optional<AccuracyLoss> loss;
  const PipelineStep* step = nullptr;
  std::string name;
};

class LegRecorder {
 public:
  // For one run, which the recorder must outlive.
  RunOptions Attach(RunOptions options);
  // There is at least one.
  std::vector<Leg> Take() &&;

 private:
  void Record(const PassEvent& event);

  std::vector<Leg> legs_;
  // The module before the pass that runs, which may yet declare a loss.
  std::unique_ptr<Module> before_;
  // The runs since the last loss.
  RunRange open_;
};

}  // namespace tenon::debug
