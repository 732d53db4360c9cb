#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lib/debug/sampler.h"
#include "tenon/debug/check.h"

namespace tenon::debug {

using LoadedProgram = absl::StatusOr<std::unique_ptr<Program>>;

// Knows what a model computes on some inputs, and judges other models by that.
class Referee {
 public:
  // The inputs also fit `other`, whose input types may be narrower. `file`, if given, is run in the
  // place of `expected` if it loads. The error says why the model cannot be checked.
  static absl::StatusOr<Referee> Create(const Module& expected, const Module& other,
                                        Executor& executor, const CheckOptions& options,
                                        const std::string& file = "");

  bool runs_file() const { return !file_.empty(); }

  // On all inputs, setting aside what proves nothing; then again with the executor's optimizer on.
  CheckResult Judge(const Module& module);
  // The first of those two steps.
  CheckResult JudgeAsItIs(const LoadedProgram& program);
  // Whether the last difference that was found is in an output, and no failure to run.
  bool found_wrong_output() const { return !failure_.output.empty(); }
  // Quickly: only in the way in which that last difference showed. Nothing if the executor cannot
  // tell.
  std::optional<bool> StillDiffers(const Module& module) const;

 private:
  // The reasons why some output proves nothing, and whether any other does.
  struct Tally {
    std::set<std::string> gaps;
    std::set<std::string> empty_outputs;
    std::set<std::string> agreeing_outputs;
    double max_error = 0;
  };
  struct Failure {
    Executor* executor = nullptr;
    size_t sample = 0;
    // Empty if the model did not run.
    std::string output;
    // In tolerances: a smaller error has an excuse.
    double excused_excess = 1;
    bool lacks_operator = false;
  };

  Referee(const Module& expected, Executor& executor, const CheckOptions& options);

  void Progress(std::string_view what) const;
  absl::StatusOr<Values> RunSample(const LoadedProgram& program, size_t index) const;
  // Null if the module runs as it is.
  std::unique_ptr<Module> ForDevice(const Executor& executor, const Module& module) const;
  LoadedProgram LoadExpected(Executor& executor) const;
  LoadedProgram LoadChanged(Executor& executor, const Module& module) const;
  LoadedProgram LoadOriginal(Executor& executor) const;
  Comparison CompareOutput(size_t index, const std::string& name, const Attribute& actual) const;
  CheckResult Conclude(Verdict verdict, std::string summary, size_t sample = 0) const;
  CheckResult Summarize(Tally tally) const;
  // Each returns what differs; empty if nothing does.
  std::string JudgeSample(size_t index, const Values& outputs, Tally& tally);
  std::string JudgeOptimizedSample(size_t index, const absl::StatusOr<Values>& outputs,
                                   bool& is_excused);
  void JudgeOptimized(const Module& module, CheckResult& result);
  // In tolerances: how far an output must be off to count as wrong.
  double ExcusedByNoise(size_t index, const std::string& output);
  double ExcusedByOptimizer(const std::string& output);
  // The original's outputs with the optimizer on, for each sample. It is loaded only if asked for.
  const std::vector<absl::StatusOr<Values>>& OptimizedOriginal();

  const Module* expected_;
  Executor* executor_;
  const CheckOptions* options_;
  // Whether float16 is run as a device would. Between two models that both have it, with no loss
  // declared, the runtime's own way is what users compare.
  bool has_true_float16_;
  std::string file_;
  std::unique_ptr<Program> program_;
  Sampling sampling_;
  // For each output that depends on one, a random operator, or one that computes in 16 bits.
  std::map<std::string, const Node*> random_outputs_;
  std::map<std::string, const Node*> half_precision_outputs_;
  std::map<size_t, std::vector<Values>> noisy_outputs_;
  std::vector<absl::StatusOr<Values>> optimized_original_;
  Failure failure_;
};

}  // namespace tenon::debug
