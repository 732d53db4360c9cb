#pragma once

// Tells a rewrite's fault from an executor's own ways of rounding.

#include <optional>
#include <string>

#include "lib/debug/kernel_executor.h"
#include "tenon/debug/compare.h"

namespace tenon::debug::explore {

// For one node. A varied constant may be a huge size, and no time limit stops a kernel.
inline constexpr FoldAllowance kKernelAllowance = {.bytes = 1 << 24, .work = 1 << 28};

struct Rewritten {
  const Module& before;
  const Module& after;
  // Empty if every bit must be kept.
  std::optional<Tolerance> tolerance;
};

// Of all that the graph computes in.
ElementType NarrowestFloat(const Graph& graph);
// The element type that a node says it computes in; kUnknown if it says none.
ElementType StatedPrecision(const Node& node);

absl::StatusOr<Values> LoadAndRun(Executor& executor, const Module& module, const Values& inputs);
// Empty if they are alike: in every bit, if there is no tolerance.
std::string DescribeOutput(const Attribute& expected, const Attribute& actual,
                           const std::optional<Tolerance>& tolerance);
// Whether the kernels of folding give both graphs like results; nothing if they cannot run them.
std::optional<bool> KernelsAgree(const Rewritten& graphs, const Values& inputs,
                                 const std::optional<Tolerance>& tolerance);

// How the outputs that `executor` gave for `inputs` differ; empty if they prove no fault.
std::string ProveDifference(const Rewritten& graphs, Executor& executor, const Values& inputs,
                            const Values& expected, const Values& actual);

}  // namespace tenon::debug::explore
