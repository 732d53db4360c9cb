#include <absl/strings/str_cat.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "lib/debug/runtime_model.h"
#include "tenon/debug/reduce.h"
#include "tenon/debug/scratch_folder.h"
#include "tenon/ir/clone.h"
#include "tenon/pass/census.h"
#include "tests/debug/fixture.h"

namespace tenon::debug {
namespace {

using Catch::Matchers::ContainsSubstring;

// ONNX Runtime, with a count of its loads, and an optimizer that has a fault for each Sum.
struct Watched : Executor {
  enum class Fault : uint8_t { kNone, kWrongResult, kRefusal, kNoKernel, kHang };

  struct Optimizer : Executor {
    absl::StatusOr<std::unique_ptr<Program>> Load(const Module& module) override {
      ++loads;
      const std::unique_ptr<Module> copy = Clone(module);
      for (Node& node : copy->main().Walk("Sum")) {
        if (fault == Fault::kRefusal) return absl::UnknownError("the fusion failed");
        if (fault == Fault::kNoKernel) return absl::UnimplementedError("no fused kernel");
        if (fault == Fault::kHang) return absl::DeadlineExceededError("it hangs");
        if (fault == Fault::kWrongResult) node.ReplaceWith({node.input(0)});
      }
      return Fixture::runtime().Load(*copy);
    }
    Fault fault = Fault::kNone;
    int loads = 0;
  };

  absl::StatusOr<std::unique_ptr<Program>> Load(const Module& module) override {
    ++loads;
    return Fixture::runtime().Load(module);
  }
  absl::StatusOr<std::unique_ptr<Program>> LoadFile(const std::string& path) override {
    ++loads;
    return Fixture::runtime().LoadFile(path);
  }
  Executor* optimizing() override { return &optimizer; }

  Optimizer optimizer;
  int loads = 0;
};

// Two right rules, of which one makes a Sum.
struct Refereed : Fixture {
  Refereed() {
    runtime();
    RuleSet& rules = context.registry().rules("right");
    static constexpr Var x{"x"}, y{"y"};
    rules.Add("drop-identity", Op("Identity", x), [](Match& m) { return m[x]; });
    rules.Add("add-to-sum", Op("Add", x, y), [](Match& m) { return m.Emit("Sum", {m[x], m[y]}); });
    context.registry().AddPass("right", "", [&rules](Graph& graph, PassContext& pass) {
      return Rewrite(graph, pass, rules);
    });
  }
  std::unique_ptr<Module> With(std::string_view op) {
    return Read(absl::StrCat(R"(graph opsets {"" = 17} (%x: f32[n,4]) {
      %a = Identity(%x)
      %b = Exp(%a)
      %c = )",
                             op, R"((%b, %x) loc("both")
      %d = Identity(%c)
      %y = Neg(%d)
      return %y })"));
  }
  CheckedRun CheckFile(const Module& as_read, const Module& in_file) {
    const ScratchFolder folder;
    const std::string path = folder.Path("model.onnx");
    REQUIRE(onnx::Save(in_file, path).ok());
    const auto module = onnx::LoadBytes(context, onnx::Serialize(as_read).value()).value();
    return RunPassesChecked(*module, ParsePipeline("right", context.registry()).value(), executor,
                            {}, {.source_file = path});
  }

  Watched executor;
};

TEST_CASE_METHOD(Refereed, "what only the runtime's optimizer gets wrong is traced to its rule") {
  using enum Watched::Fault;
  for (const Watched::Fault fault : {kWrongResult, kRefusal, kNoKernel}) {
    executor.optimizer.fault = fault;
    const CheckedRun result = Check(*With("Add"), "dce,right,cse", {}, executor);
    CHECK(result.check.needs_optimizer);
    const Diagnostic& error = result.run.diagnostics.at(0);
    CHECK(error.rule == "add-to-sum");
    CHECK(error.location == "node 'both'");
    CHECK_THAT(error.message, ContainsSubstring("with the runtime's optimizer on"));

    const CheckedRun excused = Check(*With("Sum"), "dce,right,cse", {}, executor);
    CHECK(excused.check.verdict == Verdict::kSame);
    CHECK_THAT(excused.check.summary, ContainsSubstring("the original too"));

    const RunOptions skipping = {.on_failure = OnFailure::kSkip};
    CHECK(Check(*With("Add"), "right", skipping, executor).check.verdict == Verdict::kSame);
    CHECK(CompareModels(*With("Add"), *With("Sum"), executor).verdict == Verdict::kDifferent);
    CHECK(CompareModels(*With("Add"), *With("Sum"), executor, {.with_optimizer = false}).verdict ==
          Verdict::kSame);
  }
  executor.optimizer.fault = kHang;
  const CheckResult hung = CompareModels(*With("Add"), *With("Sum"), executor);
  CHECK(hung.verdict == Verdict::kNotChecked);
  CHECK_THAT(hung.summary, ContainsSubstring("it hangs"));
}

TEST_CASE_METHOD(Refereed, "a check loads the file once and the result twice") {
  CHECK(CheckFile(*With("Add"), *With("Add")).check.verdict == Verdict::kSame);
  CHECK(executor.loads == 2);
  CHECK(executor.optimizer.loads == 1);
}

TEST_CASE_METHOD(Refereed, "reducing loads the whole model once") {
  const auto keeps_all = [](const Module& candidate) {
    return TakeCensus(candidate).operators == 5;
  };
  CHECK(Reduce(*With("Add"), keeps_all, {.executor = &executor}).ok());
  CHECK(executor.loads == 1);
}

TEST_CASE_METHOD(Refereed, "a file that stands for the original shows a fault of import") {
  const CheckedRun result = CheckFile(*With("Add"), *With("Mul"));
  CHECK(result.run.diagnostics.at(0).title == "reading and writing the model changes its results");
  CHECK_FALSE(result.culprit);
}

TEST_CASE_METHOD(Refereed, "element types cross to the runtime by name") {
  if (onnx::NewestOpset() < 25) SKIP("it needs a newer ONNX");
  for (const ElementType type : {ElementType::kUInt2, ElementType::kInt2, ElementType::kInt4}) {
    const auto module =
        Read(absl::StrCat(R"(graph opsets {"" = 25} (%x: )", ToString(type), R"([5], %f: f32[5]) {
          %wide = Cast(%x) {to = 6}
          %narrow = Cast(%f) {to = )",
                          static_cast<int>(type), "}\nreturn %wide, %narrow }"));
    const int64_t extreme = IsSignedInteger(type) ? -2 : 3;
    const Shape elements = {0, 1, extreme, 1, extreme};
    const Tensor packed = Tensor::FromInts(type, {5}, elements);
    const Tensor floats = Tensor::FromInts(ElementType::kFloat32, {5}, elements);
    const auto outputs = runtime().Load(*module).value()->Run({{"x", packed}, {"f", floats}});
    INFO(outputs.status().message());
    CHECK(outputs.value().at("wide").AsTensor().ToInts() == elements);
    CHECK(outputs.value().at("narrow").AsTensor().element_type() == type);
    CHECK(outputs.value().at("narrow").AsTensor().ToInts() == elements);
  }
}

TEST_CASE_METHOD(Refereed, "a result that was computed in float16 is held to its tolerance") {
  const auto widened = [&](std::string_view first, std::string_view second) {
    return Read(absl::StrCat(R"(graph opsets {"" = 17} (%x: f32[n,64]) {
      %h = Cast(%x) {to = 10}
      %k = Constant() {value = f16[]{)",
                             first, R"(}}
      %l = Constant() {value = f16[]{)",
                             second, R"(}}
      %a = Mul(%h, %k)
      %b = Mul(%a, %l)
      %y = Cast(%b) {to = 1}
      return %y })"));
  };
  const auto original = widened("1.5", "2");
  CHECK(CompareModels(*original, *widened("3.006", "1"), runtime()).verdict == Verdict::kSame);
  CHECK(CompareModels(*original, *widened("3.3", "1"), runtime()).verdict == Verdict::kDifferent);
}

TEST_CASE_METHOD(Refereed, "the extra outputs that speed up loading change no result") {
  for (const std::string type : {"f32", "f16"}) {
    std::string text = absl::StrCat(R"(graph opsets {"" = 17} (%v0: )", type, "[?,8]) {\n");
    constexpr int kLength = 1600;
    for (int i = 1; i <= kLength; ++i) {
      absl::StrAppend(&text, "%v", i, i % 2 == 0 ? " = Sin(%v" : " = Sinh(%v", i - 1, ")\n");
    }
    const auto module = Read(absl::StrCat(text, "return %v", kLength, " }"));
    CHECK(RuntimeModel::Of(*module)->num_extra_outputs == kLength - 1);
    const auto samples = MakeSamples(module->main(), *runtime().Load(*module).value()).value();
    CHECK(samples[0].outputs ==
          runtime().optimizing()->Load(*module).value()->Run(samples[0].inputs).value());
  }
  CHECK(RuntimeModel::Of(*With("Add"))->extra_outputs.empty());
}

}  // namespace
}  // namespace tenon::debug
