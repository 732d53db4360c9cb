#pragma once

// Finds inputs on which a model runs, over as many relations between their sizes as it can.

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "tenon/debug/inputs.h"
#include "tenon/support/diagnostic.h"

namespace tenon::debug {

struct SamplingOptions {
  // The inputs also fit this graph, whose input types may be narrower.
  const Graph* other = nullptr;
  // Stops at the first that runs.
  bool wants_one = false;
  // Makes up no unusual sizes.
  bool only_usual = false;
  std::function<void(std::string_view)> progress;
};

struct Sampling {
  std::vector<Sample> samples;
  // Those after this many have unusual sizes, for which the model may well give NaN.
  size_t num_usual = 0;
  // The one with negative floats, on which the model may well be unstable.
  std::optional<size_t> signed_sample;
  // For the dynamic axes that ran at one size only.
  std::vector<Diagnostic> warnings;
  // Why the search was cut short, as by a hang.
  absl::Status gave_up;
};

absl::StatusOr<Sampling> SampleRuns(const Graph& graph, Program& program,
                                    const InputOptions& inputs, const SamplingOptions& options);

}  // namespace tenon::debug
