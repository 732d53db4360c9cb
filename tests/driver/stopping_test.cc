// What a host has for a pass that crashes or does not end, and for its own edits between passes.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <csignal>

#include "tenon/core.h"
#include "tenon/driver/optimize.h"
#include "tenon/onnx/op_names.h"
#include "tenon/pass/activity.h"
#include "tenon/text/text.h"

namespace tenon {
namespace {

using Catch::Matchers::ContainsSubstring;

class Stopping {
 protected:
  Stopping() {
    RegisterAll(context_.registry());
    model_ = Read("%dead = Neg(%x)\n %y = Softmax(%x) {axis = 0}");
    context_.registry().AddPass("endless", "", [this](Graph& graph) {
      for (int64_t round = 0;; ++round) {
        graph.first()->Annotate("round", round);
        has_begun_ = true;
      }
    });
  }

  Model Read(const std::string& body) {
    const std::string text =
        "tir 1 graph opsets {\"\" = 11} (%x: f32[2,3]) {" + body + "\n return %y }";
    return Load(context_, InputFile::FromBytes(text, "model.tir")).value();
  }
  std::string Text() const { return Print(*model_.module); }

  Context context_;
  Model model_;
  bool has_begun_ = false;
};

TEST_CASE_METHOD(Stopping, "A cancelled pass is named and rolled back, and is not skipped") {
  for (const OnFailure on_failure : {OnFailure::kStop, OnFailure::kSkip}) {
    has_begun_ = false;
    OptimizeOptions options = {.passes = "dce,endless,cse"};
    options.run.on_failure = on_failure;
    options.run.is_cancelled = [this] { return has_begun_; };
    const OptimizeResult result = Optimize(model_, options);
    CHECK(result.outcome == RunOutcome::kCancelled);
    CHECK(absl::IsCancelled(result.status()));
    CHECK(result.diagnostics.back().title == "pass 'endless' (2 of 3) was cancelled");
    CHECK(result.statistics.back().runs == 0);
    CHECK_THAT(Text(), !ContainsSubstring("round") && !ContainsSubstring("Neg"));
  }
}

TEST_CASE_METHOD(Stopping, "A pass that outlasts its timeout has failed, and is rolled back") {
  const std::string before = Text();
  const RunResult result = RunPasses(*model_.module, "endless", {.pass_timeout = 0.01});
  CHECK(result.outcome == RunOutcome::kPassFailed);
  CHECK(result.diagnostics.back().code == "timeout");
  CHECK(Text() == before);
  CHECK(RunPasses(*model_.module, "dce", {.pass_timeout = 0}).outcome == RunOutcome::kBadPipeline);
}

TEST_CASE_METHOD(Stopping, "A check can be cancelled, which undoes the passes") {
  const std::string before = Text();
  const auto executor = debug::MakeKernelExecutor({});
  OptimizeOptions options = {.passes = "dce", .check = true};
  options.checking.executor = executor.get();
  options.checking.progress = [this](std::string_view) { has_begun_ = true; };
  options.run.is_cancelled = [this] { return has_begun_; };
  const OptimizeResult result = Optimize(model_, options);
  CHECK(result.outcome == RunOutcome::kCancelled);
  CHECK(result.diagnostics.back().title == "the check was cancelled");
  CHECK(Text() == before);
}

TEST_CASE_METHOD(Stopping, "A host's handler of signals reads the pass, the rule and the line") {
  static Activity activity;
  static Activity::Snapshot seen;
  uint32_t line = 0;
  context_.registry().AddPass("signals", "", [&line](Module& module) {
    const RuleScope rule(module, "my-rule");
    line = __LINE__ + 1;
    module.Annotate("seen", true);
    std::raise(SIGUSR1);
    CHECK(seen.pass == "signals");
    CHECK(seen.rule->name == "my-rule");
    // A pass stands for those that it runs.
    const auto expect_outer = [](const PassEvent&) { CHECK(activity.Read().pass == "signals"); };
    CHECK(RunPasses(module, "dce", {.activity = &activity, .after_pass = expect_outer}).ok());
  });
  const auto before = std::signal(SIGUSR1, [](int) { seen = activity.Read(); });
  CHECK(RunPasses(*model_.module, "dce,signals,cse", {.activity = &activity}).ok());
  std::signal(SIGUSR1, before);
  CHECK(seen.position == 2);
  CHECK(seen.last_edit.line() == line);
  CHECK(activity.Read().pass.empty());
  CHECK(activity.stage() == 0);
}

TEST_CASE_METHOD(Stopping, "Edits outside any pass cannot make Save write what is refused") {
  const auto refusal = [this] { return std::string(Serialize(model_).status().message()); };
  Graph& graph = model_.module->main();
  REQUIRE(refusal().empty());
  SECTION("an opset at which a node means something else") {
    graph.SetOpset("", 13);
    CHECK_THAT(refusal(), ContainsSubstring("Softmax would compute something else with opset 13"));
    CHECK_THAT(std::string(onnx::Serialize(*model_.module).status().message()),
               ContainsSubstring("SetOpset has left old nodes: Softmax would compute"));
  }
  SECTION("an older opset, which only some nodes survive") {
    graph.SetOpset("", 14);
    graph.last()->SetOperator(onnx::kRelu);
    graph.last()->SetAttribute("axis", {});
    graph.SetOpset("", 13);
    CHECK(onnx::Serialize(*model_.module).ok());
    graph.last()->SetOperator(onnx::kHardmax);
    graph.last()->SetAttribute("axis", 0);
    graph.SetOpset("", 11);
    CHECK_FALSE(onnx::Serialize(*model_.module).ok());
  }
  SECTION("a type that only a reader finds") {
    Node& last = *graph.last();
    Node& cast = Builder::Before(last).Create(onnx::kCast, {last.input()}, {{"to", 7}}, Type());
    last.SetInput(0, cast.output());
    CHECK_THAT(refusal(), ContainsSubstring("would be refused once it is written"));
  }
  SECTION("an import that has no version") {
    graph.SetOpset("ai.onnx.ml", -1);
    CHECK_THAT(refusal(), ContainsSubstring("is imported at version -1"));
  }
}

TEST_CASE_METHOD(Stopping, "A wrong output shape does not hide that an opset changes a node") {
  Graph& graph = model_.module->main();
  Port port = graph.output_ports()[0];
  port.type = graph.argument().type().WithDims({{Dim(7)}});
  graph.SetOutputPort(0, port);
  SECTION("with the same opset") { CHECK(RunPasses(*model_.module, "dce").ok()); }
  SECTION("with another") {
    graph.SetOpset("", 13);
    CHECK_THAT(std::string(RunPasses(*model_.module, "dce").status().message()),
               ContainsSubstring("Softmax would compute something else with opset 13"));
  }
}

}  // namespace
}  // namespace tenon
