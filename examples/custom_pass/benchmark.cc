// Nodes a second for our pass and our rule, on graphs of growing size.

#include "tenon/testing/benchmark.h"

#include "marked_graphs.h"

namespace {

void Passes(benchmark::State& state, const char* pipeline) {
  tenon::Context context;
  RegisterAll(context.registry());
  tenon::BenchmarkPasses(state, MakeMarkedGraph(context, {.nodes = state.range()}), pipeline);
}

BENCHMARK_CAPTURE(Passes, pass, "strip-markers")->Range(1000, 100000);
BENCHMARK_CAPTURE(Passes, pass_and_rule, "strip-markers,peephole")->Range(1000, 100000);

}  // namespace

BENCHMARK_MAIN();
