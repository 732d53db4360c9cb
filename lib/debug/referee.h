#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "tenon/debug/check.h"

namespace tenon::debug {

// Knows what a model computes on some inputs, and judges other models by that.
class Referee {
 public:
  // The inputs also fit `other`, whose input types may be narrower. The error says why the model
  // cannot be checked.
  static absl::StatusOr<Referee> Create(const Module& expected, const Module& other,
                                        Executor& executor, const CheckOptions& options);

  // On all inputs, setting aside what proves nothing.
  CheckResult Judge(const absl::StatusOr<std::unique_ptr<Program>>& program);
  // Whether the last difference that Judge found is in an output, and no failure to run.
  bool found_wrong_output() const { return !failed_output_.empty(); }
  // Quickly: only on the input and output of the last difference that Judge found. Nothing if the
  // executor lacks something.
  std::optional<bool> StillDiffers(const Module& module) const;

 private:
  // The reasons why some output proves nothing, and whether any other does.
  struct Tally {
    std::set<std::string> gaps;
    std::set<std::string> empty_outputs;
    std::set<std::string> agreeing_outputs;
    double max_error = 0;
  };

  Referee() = default;
  // What differs; empty if nothing does.
  std::string JudgeSample(size_t index, const Values& outputs, Tally& tally);
  double ExcessFromNoise(size_t index, const std::string& output);

  Executor* executor_ = nullptr;
  Tolerance tolerance_;
  std::unique_ptr<Program> program_;
  std::vector<Sample> samples_;
  std::vector<std::string> outputs_;
  // For each output that depends on one, a random operator.
  std::map<std::string, std::string> random_outputs_;
  // The relative size of one rounding in the model's coarsest float type.
  double rounding_ = 0;
  std::map<size_t, std::vector<Values>> noisy_outputs_;

  size_t failed_sample_ = 0;
  // Empty if the model did not run.
  std::string failed_output_;
};

}  // namespace tenon::debug
