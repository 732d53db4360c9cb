#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>

#include "tenon/debug/inputs.h"

namespace tenon::debug {

/// What helps, watches and stops Reduce.
struct ReduceOptions {
  /// Runs the whole model once, for the values and shapes of cut edges. If it is null or cannot,
  /// every cut edge becomes an input of its inferred type.
  Executor* executor = nullptr;
  /// For that run.
  InputOptions inputs;
  /// Optional: a node that the failure points to. Its surroundings are tried first, which saves the
  /// largest candidates where they are slow to judge.
  std::function<bool(const Node&)> is_suspect;
  /// Gets each candidate that is the best so far.
  std::function<void(const Module&)> on_smaller;
  /// Asked before each candidate. If it says so, the best so far is the result.
  std::function<bool()> should_stop;
};

/// Shrinks a copy of `module` while `is_interesting` holds: it removes nodes at any depth, replaces
/// control flow by a block's contents, drops outputs, and makes tensors smaller. If the module is
/// valid, so is every candidate. Fails if the module itself is not interesting.
absl::StatusOr<std::unique_ptr<Module>> Reduce(
    const Module& module, const std::function<bool(const Module&)>& is_interesting,
    const ReduceOptions& options = {});

}  // namespace tenon::debug
