#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "tenon/debug/compare.h"
#include "tenon/debug/executor.h"

namespace tenon::debug {

/// How the inputs, outputs and opsets of two models differ, one line a difference.
std::vector<std::string> DiffInterfaces(const Module& a, const Module& b);

/// How their operators differ: counts, then the nodes and constants that changed, in order.
std::vector<std::string> DiffOperators(const Module& a, const Module& b);

/// Two values that stand for each other, and differ.
struct ValueDifference {
  /// They point into the two modules.
  const Value* in_a = nullptr;
  const Value* in_b = nullptr;
  /// With `a` as the expected side.
  Comparison comparison;
};

/// Lines that name the value and its node, say how it differs, and show both nodes.
std::string DescribeDifference(const ValueDifference& difference);

/// Runs both models, and finds the first value of `a`'s main graph that differs in `b` and affects
/// an output. Values are paired by name, and else by their place between paired ones.
absl::StatusOr<std::optional<ValueDifference>> FindFirstDifference(const Module& a, const Module& b,
                                                                   Executor& executor,
                                                                   const Values& inputs,
                                                                   const Tolerance& tolerance = {});

}  // namespace tenon::debug
