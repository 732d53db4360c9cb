// Nodes per second for each pass, the verifier, import and export. Making the graph is never timed.

#include <benchmark/benchmark.h>

#include <functional>
#include <string>

#include "bench/graphs.h"
#include "lib/support/stopwatch.h"
#include "tenon/onnx/onnx.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon::bench {
namespace {

using MakeGraph = std::unique_ptr<Module> (*)(Context&, int64_t);
// Returns the seconds that count.
using Measure = std::function<absl::StatusOr<double>(Module&)>;

void Add(const std::string& name, MakeGraph make, const Measure& measure) {
  const auto run = [=](benchmark::State& state) {
    Context context;
    onnx::Register(context.registry());
    RegisterTuples(context.registry());
    for ([[maybe_unused]] auto iteration : state) {
      const absl::StatusOr<double> seconds = measure(*make(context, state.range()));
      if (!seconds.ok()) return state.SkipWithError(seconds.status().ToString());
      state.SetIterationTime(*seconds);
    }
    state.counters["nodes"] = {static_cast<double>(state.range()),
                               benchmark::Counter::kIsIterationInvariantRate};
  };
  benchmark::RegisterBenchmark(name, run)
      ->RangeMultiplier(10)
      ->Range(1'000, 1'000'000)
      ->UseManualTime()
      ->MinTime(0.05)
      ->Unit(benchmark::kMillisecond);
}

// With the verification of what the passes changed, and without that of their input.
void AddPipeline(const std::string& pipeline, MakeGraph make = MixedGraph) {
  Add(pipeline, make, [pipeline](Module& module) -> absl::StatusOr<double> {
    const RunResult result = RunPasses(module, pipeline);
    if (!result.ok()) return result.status();
    double seconds = 0;
    for (const PassStatistics& pass : result.statistics)
      seconds += pass.seconds + pass.verify_seconds;
    return seconds;
  });
}

template <class Work>
absl::StatusOr<double> Time(const Work& work) {
  double seconds = 0;
  {
    const Stopwatch stopwatch(seconds);
    if (absl::Status status = work(); !status.ok()) return status;
  }
  return seconds;
}

void AddAll() {
  for (const char* pass :
       {"dce", "cse", "fold", "peephole", "simplify", "infer-shapes", "default"}) {
    AddPipeline(pass);
  }
  AddPipeline("lower-tuples", TupleGraph);
  AddPipeline("inline-functions", CallGraph);
  Add("verify", MixedGraph, [](Module& module) {
    return Time(
        [&] { return Verify(module).empty() ? absl::OkStatus() : absl::InternalError("invalid"); });
  });
  Add("export", MixedGraph,
      [](Module& module) { return Time([&] { return onnx::Serialize(module).status(); }); });
  Add("import", MixedGraph, [](Module& module) {
    std::string bytes = onnx::Serialize(module).value();
    return Time([&] { return onnx::LoadBytes(module.context(), std::move(bytes)).status(); });
  });
  Add("print", MixedGraph, [](Module& module) {
    return Time(
        [&] { return Print(module).empty() ? absl::InternalError("empty") : absl::OkStatus(); });
  });
  Add("parse", MixedGraph, [](Module& module) {
    const std::string text = Print(module);
    return Time([&] { return Parse(module.context(), text).status(); });
  });
}

}  // namespace
}  // namespace tenon::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  tenon::bench::AddAll();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
