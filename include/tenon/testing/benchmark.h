#pragma once

// Only this header needs Google Benchmark: link `benchmark::benchmark` where you include it.

#include <absl/status/statusor.h>
#include <benchmark/benchmark.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "tenon/ir/clone.h"
#include "tenon/pass/pass_manager.h"

namespace tenon {

/// The loop of a benchmark: runs `pipeline` on a fresh copy of `model` in each iteration.
///
///     BenchmarkPasses(state, GenerateGraph(context, {.nodes = state.range()}), "my-pass");
///     BenchmarkPasses(state, onnx::Load(context, "bert.onnx"), "repeat(my-pass,dce)");
///
/// The time is that of the passes and of verifying after them, without copying the model and
/// verifying the input. The counters are `nodes`, the input's nodes a second, and `edits`, those of
/// one run. If reading or a pass fails, the benchmark is skipped with the error.
inline void BenchmarkPasses(benchmark::State& state,
                            const absl::StatusOr<std::unique_ptr<Module>>& model,
                            std::string_view pipeline, const RunOptions& options = {}) {
  const auto fail = [&state](const absl::Status& status) {
    // NOLINTNEXTLINE(readability-redundant-string-cstr): version 1.7 takes no std::string
    state.SkipWithError(std::string(status.message()).c_str());
  };
  if (!model.ok()) return fail(model.status());

  bool is_timing = false;
  RunOptions timed = options;
  timed.before_pass = [&](const PassEvent& event) {
    if (options.before_pass) options.before_pass(event);
    if (!std::exchange(is_timing, true)) state.ResumeTiming();
  };
  double edits = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    state.PauseTiming();
    std::unique_ptr<Module> copy = Clone(**model);
    const RunResult result = RunPasses(*copy, pipeline, timed);
    if (std::exchange(is_timing, false)) state.PauseTiming();
    if (!result.ok()) return fail(result.status());
    for (const PassStatistics& pass : result.statistics) edits += static_cast<double>(pass.edits);
    copy.reset();
    state.ResumeTiming();
  }

  double nodes = 0;
  for (const Graph* graph : (*model)->graphs()) {
    for ([[maybe_unused]] const Node& node : graph->Walk()) ++nodes;
  }
  state.counters["nodes"] = {nodes, benchmark::Counter::kIsIterationInvariantRate};
  state.counters["edits"] = {edits, benchmark::Counter::kAvgIterations};
}

}  // namespace tenon
