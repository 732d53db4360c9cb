#include "tenon/testing/benchmark.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <sstream>

#include "tenon/onnx/onnx.h"
#include "tenon/testing/generator.h"

namespace tenon {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Fixture {
  Fixture() { onnx::Register(context.registry()); }

  // What Google Benchmark prints of three iterations.
  static std::string Report(const absl::StatusOr<std::unique_ptr<Module>>& model,
                            std::string_view pipeline, const RunOptions& options = {}) {
    benchmark::RegisterBenchmark("case", [&](benchmark::State& state) {
      BenchmarkPasses(state, model, pipeline, options);
    })->Iterations(3);
    std::ostringstream text;
    benchmark::ConsoleReporter reporter(benchmark::ConsoleReporter::OO_None);
    reporter.SetOutputStream(&text);
    reporter.SetErrorStream(&text);
    benchmark::RunSpecifiedBenchmarks(&reporter, "case");
    benchmark::ClearRegisteredBenchmarks();
    return text.str();
  }

  Context context;
};

TEST_CASE_METHOD(Fixture, "each iteration of a benchmark gets the model as it was") {
  context.registry().AddPass(
      "grow", "", [](Graph& graph) { Builder::AtEnd(graph).Emit("Neg", {graph.argument()}); });
  std::vector<size_t> sizes;
  const RunOptions options{.before_pass = [&](const PassEvent& event) {
    sizes.push_back(event.module.main().Walk().ToVector().size());
  }};
  auto model = GenerateGraph(context);
  const size_t size = model->main().Walk().ToVector().size();
  CHECK_THAT(Report(std::move(model), "grow,grow", options), ContainsSubstring("edits=2 nodes="));
  CHECK(sizes == std::vector{size, size + 1, size, size + 1, size, size + 1});
}

TEST_CASE_METHOD(Fixture, "a benchmark takes a model file, and an empty pipeline") {
  const auto model = onnx::Load(context, "examples/models/encoder.onnxtxt");
  CHECK_THAT(Report(model, "default"),
             ContainsSubstring("nodes=") && !ContainsSubstring("edits=0"));
  CHECK_THAT(Report(model, "none"), ContainsSubstring("edits=0 nodes="));
}

TEST_CASE_METHOD(Fixture, "a benchmark that fails shows the error and no figure") {
  context.registry().AddPass("fail", "", [](Graph&) { return absl::InternalError("no luck"); });
  const auto check = [](const std::string& report, const char* error) {
    CHECK_THAT(report, ContainsSubstring(error) && !ContainsSubstring("nodes="));
  };
  check(Report(onnx::Load(context, "missing.onnx"), "dce"), "missing.onnx");
  check(Report(GenerateGraph(context), "dec"), "did you mean 'dce'");
  check(Report(GenerateGraph(context), "dce,fail"), "no luck");
}

}  // namespace
}  // namespace tenon
