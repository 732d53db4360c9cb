#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tenon/debug/executor.h"

namespace tenon::debug {

/// One run of a model.
struct Sample {
  /// What it was given, and what it gave.
  Values inputs;
  Values outputs;
};

/// Where the inputs of a check come from.
struct InputOptions {
  /// The same seed gives the same inputs.
  uint64_t seed = 0;
  /// The user's own inputs, one entry a run. What an entry leaves out, or has of a type that
  /// does not fit, is made up.
  std::vector<Values> given;
};

/// Runs `program`, which was made from `graph`, on inputs that it accepts: floats uniform in
/// [0, 1) and once in [-1, 1), indices in range, masks, and several sizes for each dynamic axis, in
/// the relations that the operators need. Fails with the program's error if it accepts none, or
/// refuses given inputs.
absl::StatusOr<std::vector<Sample>> MakeSamples(const Graph& graph, Program& program,
                                                const InputOptions& options = {});

/// Reads inputs for `graph`, and checks them against its types. Each `.npz` file is one run. All
/// `.npy` files and ONNX `.pb` tensors together are another: write "NAME=PATH", or the input is the
/// one that the file or its tensor is named after, or else the next one.
absl::StatusOr<std::vector<Values>> ReadInputs(const Graph& graph,
                                               std::span<const std::string> paths);

}  // namespace tenon::debug
