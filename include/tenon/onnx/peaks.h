#pragma once

// How large a model's values get when it runs, for passes that narrow its types.

#include <absl/status/status.h>

#include <functional>
#include <unordered_map>

#include "tenon/ir/module.h"

namespace tenon::onnx {

/// What some runs of a model showed.
struct Peaks {
  /// The greatest magnitude of each float32 value of the main graph that was seen, at any depth.
  /// Constants have no entry.
  std::unordered_map<const Value*, double> of_value;
  /// Whether all inputs of some run were the user's own, and none was made up.
  bool are_inputs_given = false;
  /// Why the model did not run, or only in part.
  absl::Status status;
};

/// Lets `to-float16` run the model. Optimize lends one. With RunPasses, lend one yourself that
/// calls debug::MeasurePeaks.
struct PeakMeter {
  /// The same module must give the same peaks, since the numeric check replays passes.
  std::function<Peaks(const Module&)> measure;
};

}  // namespace tenon::onnx
