#pragma once

// What the files of this folder share.

#include <memory>
#include <string>
#include <vector>

#include "tenon/driver/optimize.h"
#include "tenon/onnx/input_change.h"
#include "tenon/onnx/peaks.h"

namespace tenon::driver {

// Thrown inside Optimize and MakePlan, which return it.
struct Rejection {
  RunOutcome outcome;
  Diagnostic error;
};

[[noreturn]] void RejectOption(Hint title);
// Throws unless it is OK.
void Accept(const absl::Status& status, RunOutcome otherwise = RunOutcome::kInvalidInput);
void AppendAll(std::vector<Diagnostic>& all, std::vector<Diagnostic> more);

absl::Status RequireStockPasses(Context& context);

bool IsAsRead(const Model& model);
// If the file is `.tir`, makes the errors of verifying it point to lines of the text.
void LocateInText(const Model& model, RunResult& invalid);

// Whether the first pass that will run takes an invalid model.
bool StartsWithRepair(const Pipeline& pipeline, const RunOptions& options);
// If the run was refused by a pass that an option stands for, says so in terms of that option.
void BlameOption(const OptimizeOptions& options, RunResult& run);

absl::Status ValidateNumbers(const CheckSettings& settings);
// The settings' own executor, or else ONNX Runtime, which `loaded` then holds. Throws if it is
// missing.
debug::Executor& RequireExecutor(const CheckSettings& settings,
                                 std::unique_ptr<debug::Executor>& loaded);

// It runs models as the settings say, or by Tenon's own kernels if the runtime is missing. Both
// arguments must outlive it.
onnx::PeakMeter MakePeakMeter(const CheckSettings& settings, const debug::InputOptions& inputs);

// The module on the way through the passes that change its interface.
class InterfaceHistory {
 public:
  // Keeps the module as it is before each pass of a run with these options.
  void Attach(RunOptions& options);
  // Keeps it as they have left it.
  void Finish(const Module& module);
  // Runs the first and the last state on inputs that fit the last. If an output that they share
  // differs, makes the pass at fault the culprit of `checked`.
  void Check(debug::Executor& executor, const debug::CheckOptions& options,
             debug::CheckedRun& checked);

 private:
  // Lent to the passes.
  onnx::InputChange declared_ = onnx::InputChange::kNone;
  bool changes_batch_ = false;
  // From the first state that can be given the inputs of the last.
  std::vector<PipelineStep> steps_;
  // One more than there are steps.
  std::vector<std::unique_ptr<Module>> states_;
};

}  // namespace tenon::driver
