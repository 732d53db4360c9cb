#include "tenon/pass/pass_manager.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <stdexcept>

#include "tenon/text/text.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

using Catch::Matchers::ContainsSubstring;
using toy::Messages;

constexpr int kBreakingLine = __LINE__ + 2;
void DropResult(Graph& graph) {
  for (Node& node : graph.Walk("scope")) node.child().EraseResult(0);
}

void Grow(Graph& graph) { Builder::AtEnd(graph).Create("print", {}, {}, 0); }

class Managing : public toy::Toy {
 protected:
  Managing()
      : module_(Read(R"(graph (%x: int) {
          %dead = neg(%x)
          %y = scope(%x) loc("model.py":31) (%p) { yield %p }
          return %y })")) {
    registry().AddPass("drop-result", "", DropResult);
    registry().AddPass("grow", "", Grow);
  }

  // Runs a pass that edits the graph and then does `fail`.
  template <class Fail>
  std::string Failure(Fail fail) {
    const std::string name = "faulty" + std::to_string(++count_);
    registry().AddPass(name, "", [fail](Graph& graph, PassContext& context) {
      Grow(graph);
      return fail(graph, context);
    });
    const std::string before = Print(module_);
    const RunResult result = RunPasses(module_, name);
    CHECK(result.outcome == RunOutcome::kPassFailed);
    CHECK(Print(module_) == before);
    CHECK(result.diagnostics.at(0).pass == name);
    CHECK_THAT(result.diagnostics.at(0).cpp_file, ContainsSubstring("pass_manager_test.cc"));
    return Messages(result);
  }

  Module& module_;
  int count_ = 0;
};

TEST_CASE_METHOD(Managing, "A pass that breaks the graph is named with its line, and undone") {
  for (const VerifyMode mode : {VerifyMode::kChanged, VerifyMode::kFull, VerifyMode::kEnd}) {
    const std::unique_ptr<Module> module = Clone(module_);
    const RunResult result = RunPasses(*module, "grow,drop-result,grow", {.verify = mode});
    REQUIRE(result.outcome == RunOutcome::kPassFailed);
    const Diagnostic& error = result.diagnostics.at(0);
    CHECK(error.title == "pass 'drop-result' (2 of 3) left the graph invalid");
    CHECK(error.code == "block-result-count");
    CHECK(error.location == "model.py:31");
    CHECK(error.cpp_line == kBreakingLine);
    CHECK_THAT(std::string(result.status().message()), ContainsSubstring("last edited at"));
    CHECK(module->main().Walk("print").ToVector().size() == (mode == VerifyMode::kEnd ? 0 : 1));
  }
}

TEST_CASE_METHOD(Managing, "Throwing, returning an error and indexing out of range are alike") {
  CHECK_THAT(Failure([](Graph&, PassContext&) { throw std::runtime_error("oops"); }),
             ContainsSubstring("failed [exception]\n  oops"));
  CHECK_THAT(Failure([](Graph&, PassContext&) { throw 42; }),
             ContainsSubstring("no std::exception"));
  CHECK_THAT(Failure([](Graph&, PassContext&) { return absl::InternalError("no way"); }),
             ContainsSubstring("[pass-error]\n  no way"));
  CHECK_THAT(Failure([](Graph& graph, PassContext&) { graph.first()->input(3); }),
             ContainsSubstring("[ir-error]\n  input index 3 is out of range: there is 1"));
  CHECK_THAT(Failure([](Graph&, PassContext& context) { context.option("size"); }),
             ContainsSubstring("declares no option 'size'"));
}

TEST_CASE_METHOD(Managing, "The interface changes only if the pass says so") {
  const auto rename = [](Graph& graph, PassContext&) { graph.SetOutputPort(0, {"z"}); };
  CHECK_THAT(Failure(rename),
             ContainsSubstring("[interface]\n  output 0 was named 'y', and now is 'z'"));
  CHECK_THAT(Failure([](Graph& graph, PassContext&) { graph.AddInput("more", {}); }),
             ContainsSubstring("had 1 input, and now has 2"));
  CHECK_THAT(Failure([](Graph& graph, PassContext&) {
               graph.SetResult(0, Builder::AtEnd(graph).Constant("text"));
             }),
             ContainsSubstring("output 'y' was int, and now is str"));
  registry().AddPass("rename", "", rename).ChangesInterface();
  CHECK(RunPasses(module_, "rename").ok());
}

TEST_CASE_METHOD(Managing, "An invalid input is blamed on no pass, and only a repair takes it") {
  DropResult(module_.main());
  const RunResult result = RunPasses(module_, "dce");
  CHECK(result.outcome == RunOutcome::kInvalidInput);
  CHECK(result.diagnostics.at(0).pass.empty());

  registry().AddPass("shrug", "", Grow).Repairs("block-result-count");
  CHECK_THAT(Messages(RunPasses(module_, "shrug")),
             ContainsSubstring("still invalid after 'shrug'"));
  const auto mend = [](Graph& graph) { graph.last()->child().AppendResult(graph.argument()); };
  registry().AddPass("mend", "", mend).Repairs("block-result-count");
  CHECK(RunPasses(module_, "mend,dce").ok());
}

TEST_CASE_METHOD(Managing, "Needs and promises are checked on the whole graph") {
  registry().AddInvariant({.name = "no-neg", .check_node = [](const Node& node, Checker& checker) {
                             if (node.Is("neg")) checker.Fail("a neg remains");
                           }});
  registry().AddPass("idle", "", [](Graph&) {}).Promises("no-neg");
  registry().AddPass("picky", "", [](Graph&) {}).Needs("no-neg");
  registry().AddPass("typo", "", [](Graph&) {}).Needs("no-nge");
  CHECK_THAT(Messages(RunPasses(module_, "idle")),
             ContainsSubstring("[no-neg]") && ContainsSubstring("the pass made no edit here"));
  CHECK_THAT(Messages(RunPasses(module_, "picky")), ContainsSubstring("needs what does not hold") &&
                                                        ContainsSubstring("run 'idle' first"));
  CHECK_THAT(Messages(RunPasses(module_, "typo")),
             ContainsSubstring("no invariant named 'no-nge'"));
  CHECK(RunPasses(module_, "dce,picky,idle").ok());
}

TEST_CASE_METHOD(Managing,
                 "A user's invariant blames like ours, and a hook sees the broken graph") {
  const auto is_quiet = [](const Graph& graph, Checker& checker) {
    for (const Node& node : graph.Walk("print")) checker.FailAt(node, "it prints");
  };
  registry().AddInvariant({.name = "quiet", .check_graph = is_quiet, .always = true});
  std::string broken;
  RunOptions options;
  options.on_broken_graph = [&](const PassEvent& event, auto) { broken = Print(event.module); };
  CHECK_THAT(Messages(RunPasses(module_, "dce,grow", options)),
             ContainsSubstring("'grow' (2 of 2) left the graph invalid [quiet]") &&
                 ContainsSubstring("last edited at"));
  CHECK_THAT(broken, ContainsSubstring("print()"));
  CHECK_THAT(Print(module_), !ContainsSubstring("print()"));
}

TEST_CASE_METHOD(Managing, "A repeat stops at a fixed point, or says who kept changing the graph") {
  CHECK(RunPasses(module_, "repeat(dce)").statistics.at(0).runs == 2);
  const RunResult result = RunPasses(module_, "repeat{max=3}(dce,grow)");
  CHECK(result.ok());
  CHECK(Messages(result) ==
        "warning: repeat(dce,grow) did not settle in 3 rounds [no-fixed-point]\n"
        "  still changing the graph: 'grow'\n");
}

TEST_CASE_METHOD(Managing, "A pass can be skipped by name, or once it has failed") {
  CHECK(RunPasses(module_, "drop-result", {.skip = {"drop-result"}}).ok());
  CHECK_THAT(Messages(RunPasses(module_, "dce", {.skip = {"grwo"}})),
             ContainsSubstring("did you mean 'grow'"));
  const RunResult result =
      RunPasses(module_, "drop-result,dce,drop-result", {.on_failure = OnFailure::kSkip});
  CHECK(result.ok());
  CHECK(result.diagnostics.size() == 1);
  CHECK_THAT(Messages(result), ContainsSubstring("the pass 'drop-result' is undone, and skipped"));
  CHECK(result.statistics.at(1).edits == 1);
  CHECK(RunPasses(module_, "drop-result",
                  {.verify = VerifyMode::kEnd, .on_failure = OnFailure::kSkip})
            .ok());
}

TEST_CASE_METHOD(Managing, "Hooks and printing surround each pass") {
  std::string log;
  RunOptions options;
  options.before_pass = [&](const PassEvent& event) { log += "<" + event.step.pass->name; };
  options.after_pass = [&](const PassEvent& event) {
    log += std::to_string(event.edits.size()) + ">";
  };
  options.print = {.before = {"cse"}, .on_change = true};
  options.print.sink = [&](std::string_view heading, std::string_view) {
    log += "[" + std::string(heading) + "]";
  };
  RunPasses(module_, "cse,dce", options);
  CHECK(log == "[before cse (1 of 2)]<cse0><dce[after dce (2 of 2)]1>");
}

TEST_CASE_METHOD(Managing,
                 "A pass reaches the host's objects, counts, warns once, and can refuse") {
  registry().AddPass("chatty", "", [](Graph& graph, PassContext& context) {
    context.Count("calls", *context.host<int>() + context.shared<int64_t>()++);
    context.Warn(*graph.last(), "odd", "this is odd");
    return context.host<double>() == nullptr ? absl::OkStatus() : context.Refuse("not for me");
  });
  int lent = 5;
  RunOptions options;
  options.Lend(lent);
  RunResult result = RunPasses(module_, "chatty,chatty", options);
  CHECK(result.statistics.at(1).counters.at("calls") == 6);
  REQUIRE(result.diagnostics.size() == 1);
  CHECK(result.diagnostics[0].location == "model.py:31");

  double other = 0;
  options.Lend(other);
  result = RunPasses(module_, "chatty", options);
  CHECK(result.outcome == RunOutcome::kInvalidInput);
  CHECK_THAT(Messages(result), ContainsSubstring("error: not for me [unsupported]"));
}

TEST_CASE_METHOD(Managing, "A step is idle only while nothing has changed since it last ran") {
  std::vector<bool> was_idle;
  int changes_left = 0;
  registry().AddPass("twice", "", [&](Graph& graph) {
    if (changes_left-- > 0) Grow(graph);
  });
  registry().AddPass("watch", "",
                     [&](Graph&, PassContext& context) { was_idle.push_back(context.is_idle()); });
  const auto run = [&](std::string_view pipeline, const RunOptions& options = {}) {
    changes_left = 2;
    REQUIRE(RunPasses(module_, pipeline, options).ok());
    return std::exchange(was_idle, {});
  };
  CHECK(run("repeat(twice,watch)") == std::vector{false, false, true});
  CHECK(run("repeat(watch,twice)") == std::vector{false, false, false});
  CHECK(run("watch,watch") == std::vector{false, false});
  const auto edit = [&](const PassEvent&) { Grow(module_.main()); };
  CHECK_FALSE(run("repeat(twice,watch)", {.before_pass = edit}).back());
}

TEST_CASE_METHOD(Managing, "A pass is blamed for a declared type that a user's hook refuses") {
  const auto verify = [](const Node& node, Checker& checker) {
    if (!node.input().declared_type().has_rank()) checker.Fail("it needs a declared shape");
  };
  registry().AddOperator("picky", {.inputs = {1, 1}, .verify = verify});
  registry().AddPass("forget", "",
                     [](Graph& graph) { graph.first()->output().SetDeclaredType({}); });
  Module& module = Read(R"(graph (%x: f32[2]) {
      %a: f32[2] declared f32[2] = neg(%x)  %b = picky(%a)  return %b })");
  const RunResult result = RunPasses(module, "forget");
  CHECK(result.diagnostics.at(0).pass == "forget");
  CHECK_THAT(Messages(result), ContainsSubstring("it needs a declared shape"));
}

}  // namespace
}  // namespace tenon
