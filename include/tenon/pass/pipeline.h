#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tenon/pass/registry.h"

namespace tenon {

/// One pass with the options that were given, or a group that repeats until nothing changes.
struct PipelineStep {
  /// Null for a group.
  const Pass* pass = nullptr;
  /// Only those that the text gave.
  std::vector<std::pair<std::string, Attribute>> options;
  /// A group's steps.
  std::vector<PipelineStep> repeated;
  /// A group stops with a warning after this many rounds.
  int max_rounds = 10;
};

/// Steps, in order. They point into a Registry, which must outlive them.
using Pipeline = std::vector<PipelineStep>;

/// Reads `tile{size=64,axes=[0,1]},repeat{max=4}(fold,dce)`, or `none`. Named pipelines are
/// expanded. The error gives the column, and suggests a name for a misspelt one.
absl::StatusOr<Pipeline> ParsePipeline(std::string_view text, const Registry& registry);

/// Text that ParsePipeline reads back.
std::string ToString(const Pipeline& pipeline);

}  // namespace tenon
