// Blame for a pass that is written in another language.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <optional>
#include <source_location>

#include "tenon/testing/pass_test.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

using Catch::Matchers::ContainsSubstring;

static_assert(sizeof(Caller) == sizeof(void*));
static_assert(std::is_trivially_copyable_v<Caller>);

constexpr std::string_view kScoped = R"(graph (%x: int) {
  %y = scope(%x) (%p) { yield %p }
  return %y
}
)";

class Scripted : public toy::Toy {
 protected:
  Caller Line(uint32_t line) { return context().CallerAt("passes/mine.py", line, "strip"); }

  template <class Run>
  void AddScript(const Run& run) {
    registry().AddPass("script", "", run, Line(3));
  }

  Diagnostic Failure(std::string_view pipeline) {
    const RunResult result = RunPasses(Read(kScoped), pipeline);
    REQUIRE(result.outcome == RunOutcome::kPassFailed);
    const Diagnostic& error = result.diagnostics.at(0);
    CHECK(error.cpp_file == "passes/mine.py");
    CHECK_THAT(Format(error), !ContainsSubstring("C++") && !ContainsSubstring(".cc"));
    return error;
  }
};

TEST_CASE("A std::source_location is a Caller") {
  const std::source_location here = std::source_location::current();
  const Caller caller = here;
  CHECK(caller.is_cpp());
  CHECK(caller.line() == here.line());
  CHECK(std::string_view(caller.file_name()) == here.file_name());
  CHECK(std::string_view(caller.function_name()) == here.function_name());
  CHECK(IrError("", here).where().line() == here.line());
  CHECK(Caller().line() == 0);
  CHECK(std::string_view(Caller().file_name()).empty());
}

TEST_CASE("A context keeps the text of each line that it is given") {
  Context context;
  std::string file = "a folder with a long name/first.py";
  const Caller first = context.CallerAt(file, 7, "f");
  for (uint32_t line = 0; line < 1000; ++line) {
    file.replace(0, 4, std::to_string(1000 + line));
    CHECK(context.CallerAt(file, line).line() == line);
  }
  CHECK_FALSE(first.is_cpp());
  CHECK(std::string_view(first.file_name()) == "a folder with a long name/first.py");
  CHECK(first.line() == 7);
  CHECK(std::string_view(first.function_name()) == "f");
}

TEST_CASE("An IrError and its copies outlive the context that held their line") {
  std::optional<IrError> copy;
  try {
    Context context;
    const Module module(context);
    module.main().argument(Index(2, context.CallerAt("a long name/mine.py", 12, "strip")));
  } catch (const IrError& error) {
    copy = error;
  }
  const Caller where = copy.value().where();
  CHECK(std::string_view(where.file_name()) == "a long name/mine.py");
  CHECK(where.line() == 12);
  CHECK(std::string_view(where.function_name()) == "strip");
}

TEST_CASE_METHOD(Scripted, "A faulty edit is blamed on a line of another language") {
  AddScript([&](Graph& graph) { graph.first()->child().EraseResult(Index(0, Line(14))); });
  const Diagnostic error = Failure("script");
  CHECK(error.code == "block-result-count");
  CHECK(error.cpp_line == 14);
  CHECK_THAT(Format(error), ContainsSubstring("last edited at passes/mine.py:14"));
}

TEST_CASE_METHOD(Scripted, "Misuse of the IR is blamed on a line of another language") {
  AddScript([&](Graph& graph) {
    graph.first()->output().SetName("z", Line(8));
    graph.first()->input(Index(5, Line(9)));
  });
  const Diagnostic error = Failure("script");
  CHECK(error.code == "ir-error");
  CHECK(error.cpp_line == 9);
  CHECK(error.notes.at(0) == "thrown at passes/mine.py:9");
  CHECK(error.notes.at(1) == "its last edit was at passes/mine.py:8");
}

TEST_CASE_METHOD(Scripted, "A rule is blamed on a line of another language") {
  const auto rewrite = [](Match&) -> Replacement { throw std::runtime_error("oops"); };
  registry().rules("peephole").Add("mine", AnyOp("scope"), rewrite, Line(21));
  const Diagnostic error = Failure("peephole");
  CHECK(error.rule == "mine");
  CHECK_THAT(Format(error), ContainsSubstring("passes/mine.py:21, by the rule 'mine'"));
}

TEST_CASE_METHOD(Scripted, "A pass test does not depend on a line of another language") {
  AddScript([&](Graph& graph) { graph.first()->child().EraseResult(Index(0, Line(14))); });
  const std::string text = "passes: script\n=== it fails\n" + std::string(kScoped) + "---\n";
  const std::string actual = RunPassTests(context(), text, "t.tir").value().cases.at(0).actual;
  CHECK_THAT(actual, ContainsSubstring("block-result-count") && !ContainsSubstring("mine.py"));
}

}  // namespace
}  // namespace tenon
