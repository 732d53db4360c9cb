// Nodes per second for each pass, the verifier, import and export. Making the graph is never timed.

#include <absl/strings/str_cat.h>

#include "bench/graphs.h"
#include "tenon/onnx/onnx.h"
#include "tenon/testing/benchmark.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon::bench {
namespace {

// Calls `measure(state, graph)` for each topology and size.
template <class Measure>
void Add(const Workload& workload, const Measure& measure) {
  for (size_t topology = 0; topology < std::size(kTopologyNames); ++topology) {
    const auto run = [=](benchmark::State& state) {
      Context context;
      Register(context.registry());
      measure(state, workload.MakeGraph(context, static_cast<Topology>(topology), state.range()));
    };
    const std::string name = absl::StrCat(workload.name, "/", kTopologyNames[topology]);
    // NOLINTNEXTLINE(readability-redundant-string-cstr): version 1.7 takes no std::string
    benchmark::RegisterBenchmark(name.c_str(), run)
        ->Arg(1'000)
        ->Arg(100'000)
        ->MinTime(0.05)
        ->Unit(benchmark::kMillisecond);
  }
}

// Times the function that `prepare(graph)` returns, which says whether it succeeded.
template <class Prepare>
void AddStep(std::string_view name, const Prepare& prepare) {
  Add({name}, [prepare](benchmark::State& state, std::unique_ptr<Module> module) {
    const auto work = prepare(*module);
    for ([[maybe_unused]] const auto iteration : state) {
      if (!work()) return state.SkipWithError("it failed");
    }
    state.counters["nodes"] = {static_cast<double>(state.range()),
                               benchmark::Counter::kIsIterationInvariantRate};
  });
}

void AddAll() {
  for (const Workload& workload : Workloads()) {
    Add(workload, [&workload](benchmark::State& state, std::unique_ptr<Module> module) {
      const std::string pipeline = workload.pipeline(*module);
      BenchmarkPasses(state, std::move(module), pipeline);
    });
  }
  AddStep("verify", [](Module& module) { return [&] { return Verify(module).empty(); }; });
  AddStep("export", [](Module& module) { return [&] { return onnx::Serialize(module).ok(); }; });
  AddStep("import", [](Module& module) {
    return [&, file = InputFile::FromBytes(onnx::Serialize(module).value(), "model.onnx")] {
      return onnx::Load(module.context(), file).ok();
    };
  });
  AddStep("print", [](Module& module) { return [&] { return !Print(module).empty(); }; });
  AddStep("parse", [](Module& module) {
    return [&, text = Print(module)] { return Parse(module.context(), text).ok(); };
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
