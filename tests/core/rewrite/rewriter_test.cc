#include "tenon/rewrite/rewriter.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tenon/text/text.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

using Catch::Matchers::ContainsSubstring;
using toy::Messages;

constexpr Var x{"x"}, y{"y"}, c{"c"};
constexpr std::string_view kTwoNegs = "graph (%p: int) { %a = neg(%p)\n %b = neg(%a)\n return %b }";

class Rewriting : public toy::Toy {
 protected:
  RuleSet& rules() { return registry().rules("peephole"); }

  bool Matches(const Pattern& pattern, const std::string& nodes) {
    bool matched = false;
    RuleSet probe;
    probe.Add("probe", pattern, [&](Match& m) {
      matched |= m.root().output().name() == "r";
      return nullptr;
    });
    const std::string name = "probe" + std::to_string(++count_);
    registry().AddPass(
        name, "", [&](Graph& graph, PassContext& pass) { return Rewrite(graph, pass, probe); });
    toy::Run(Read("graph (%p: int, %q: int) { %k = const() {value = 1}\n %n = neg(%p)\n" + nodes +
                  "\n return %r }"),
             name);
    return matched;
  }

  std::string Failure(std::string_view text) {
    Module& module = Read(text);
    const std::string before = Print(module);
    const RunResult result = RunPasses(module, "peephole");
    CHECK(result.outcome == RunOutcome::kPassFailed);
    CHECK(Print(module) == before);
    return Messages(result);
  }

  int count_ = 0;
};

TEST_CASE_METHOD(Rewriting, "Patterns check arity, sharing, constants and guards") {
  CHECK(Matches(Op("mix", x, y), "%r = mix(%p, %q, _)"));
  CHECK_FALSE(Matches(Op("mix", x, y), "%r = mix(%p)"));
  CHECK_FALSE(Matches(Op("mix", x), "%r = mix(%p, %q)"));
  CHECK(Matches(Op("mix", x, Rest()), "%r = mix(%p, %q)"));
  CHECK(Matches(Op("mix", x, Maybe(Const(c))), "%r = mix(%p)"));
  CHECK_FALSE(Matches(Op("mix", x, Maybe(Const(c))), "%r = mix(%p, %q)"));
  CHECK(Matches(Op("mix", x, x), "%r = mix(%p, %p)"));
  CHECK_FALSE(Matches(Op("mix", x, x), "%r = mix(%p, %q)"));
  CHECK(Matches(Op("mix", AnyOp("neg").OneUse()), "%r = mix(%n)"));
  CHECK_FALSE(Matches(Op("mix", AnyOp("neg").OneUse(), y), "%r = mix(%n, %n)"));
  CHECK(Matches(AnyOf({Op("neg", x), Op("mix", AnyOf({Op("neg", x), Const(c)}))}), "%r = mix(%k)"));
  CHECK_FALSE(
      Matches(Op("mix", Const(c).Where([](const Value& v) { return v.constant()->AsInt() > 1; })),
              "%r = mix(%k)"));
  CHECK_THROWS_AS(rules().Add("rootless", x, [](Match&) { return nullptr; }), IrError);
}

TEST_CASE_METHOD(Rewriting, "Operands that commute match in either order, however deep") {
  CHECK(Matches(Op("add", Const(c), x), "%r = add(%p, %k)"));
  CHECK_FALSE(Matches(Op("sub", Const(c), x), "%r = sub(%p, %k)"));
  CHECK(Matches(Op("sub", Op("add", x, y), x), "%s = add(%p, %q)\n %r = sub(%s, %q)"));
}

TEST_CASE_METHOD(Rewriting, "One run settles a deep chain, and erases what it leaves") {
  rules().Add("double-neg", Op("neg", Op("neg", x)), [](Match& m) { return m[x]; });
  rules().Add("sub", Op("sub", x, y),
              [](Match& m) { return m.Emit("add", {m[x], m.Emit("neg", {m[y]})}); });
  Expect("peephole", "graph (%p: int) { %n = neg(%p)\n %r = sub(%p, %n)\n return %r }",
         "graph (%p: int) { %r = add(%p, %p)\n return %r }");
  Module& module = Read("graph (%p: int) { return %p }");
  Builder builder = Builder::AtEnd(module.main());
  for (int i = 0; i < 5000; ++i)
    module.main().SetResult(0, builder.Emit("neg", {module.main().result()}));
  CHECK(toy::Run(module, "peephole").statistics.at(0).rules.at("double-neg").rewrites == 2500);
  CHECK(module.main().first() == nullptr);
}

TEST_CASE_METHOD(Rewriting, "What a rule builds before it declines is undone") {
  rules().Add("wavers", Op("neg", x), [](Match& m) {
    m.Create("print", {m[x]}, {}, 0);
    return nullptr;
  });
  rules().Add("idle", Op("neg", x), [](Match&) { return Replacement::InPlace(); });
  ExpectUnchanged("peephole", kTwoNegs);
}

TEST_CASE_METHOD(Rewriting, "A rule leaves encoded tensors alone unless it handles them") {
  constexpr std::string_view kEncoded = R"(graph (%p: f32[2]) {
    %a = neg(%p)
    %b: f32[2]<"NHWC"> = cast(%a)
    %c: f32[2] = cast(%b)
    %d = neg(%c)
    return %d })";
  Rule& rule =
      rules().Add("bypass", Op("neg", Op("cast", Op("cast", x))), [](Match& m) { return m[x]; });
  ExpectUnchanged("peephole", kEncoded);
  rule.HandlesEncodings();
  Expect("peephole", kEncoded, "graph (%p: f32[2]) { %a = neg(%p)\n return %a as \"d\" }");
}

TEST_CASE_METHOD(Rewriting,
                 "A rule that builds an invalid node is blamed, and can be skipped alone") {
  const std::string line = std::to_string(__LINE__ + 1);
  rules().Add("bad", Op("neg", Op("neg", x)), [](Match& m) { return m.Emit("add", {m[x]}); });
  CHECK_THAT(Failure(kTwoNegs),
             ContainsSubstring("[arity]") &&
                 ContainsSubstring("rewriter_test.cc:" + line + ", by the rule 'bad'"));
  rules().Add("good", Op("neg", Op("neg", x)), [](Match& m) { return m[x]; });
  const RunResult result = RunPasses(Read(kTwoNegs), "peephole", {.on_failure = OnFailure::kSkip});
  CHECK_THAT(Messages(result), ContainsSubstring("the rule 'bad' is undone"));
  CHECK(result.statistics.at(0).rules.at("good").rewrites == 1);
}

TEST_CASE_METHOD(Rewriting, "A replacement of another type is blamed") {
  rules().Add("stringify", Op("neg", Op("neg", x)), [](Match& m) { return m.Constant("text"); });
  CHECK_THAT(Failure(kTwoNegs),
             ContainsSubstring("[replacement-type]") && ContainsSubstring("rule 'stringify'"));
}

TEST_CASE_METHOD(Rewriting, "A rule may ask that an ill-typed rewrite be undone") {
  rules()
      .Add("stringify", Op("neg", Op("neg", x)), [](Match& m) { return m.Constant("text"); })
      .UndoIfIllTyped();
  Module& module = Read(kTwoNegs);
  const std::string before = Print(module);
  SECTION("with one warning") {
    const RunResult result = RunPasses(module, "peephole");
    CHECK(result.ok());
    CHECK(Print(module) == before);
    CHECK(result.diagnostics.size() == 1);
    CHECK_THAT(Messages(result),
               ContainsSubstring("[rule-undone]") && ContainsSubstring("rule 'stringify'"));
  }
  SECTION("and the next rule has its turn") {
    rules().Add("double-neg", Op("neg", Op("neg", x)), [](Match& m) { return m[x]; });
    CHECK(RunPasses(module, "peephole").ok());
    CHECK(module.main().first() == nullptr);
  }
}

TEST_CASE_METHOD(Rewriting, "A fault of structure is never undone with a warning") {
  rules()
      .Add("wide", Op("neg", Op("neg", x)), [](Match& m) { return m.Emit("neg", {m[x], m[x]}); })
      .UndoIfIllTyped();
  CHECK_THAT(Failure(kTwoNegs), ContainsSubstring("[arity]"));
}

TEST_CASE_METHOD(Rewriting, "A rule that throws is named") {
  SECTION("in its body") {
    rules().Add("greedy", Op("neg", x), [](Match& m) { return m.Constant(m.tensor(x)); });
  }
  SECTION("in a guard") {
    rules().Add("greedy",
                Op("neg", Pattern(x).Where([](const Value& v) { return v.type().rank() > 0; })),
                [](Match&) { return nullptr; });
  }
  CHECK_THAT(Failure(kTwoNegs),
             ContainsSubstring("[ir-error]") && ContainsSubstring("rule 'greedy'"));
}

TEST_CASE_METHOD(Rewriting, "Rules that undo each other are named") {
  rules().Add("there", Op("neg", x), [](Match& m) { return m.Emit("twice", {m[x]}); });
  rules().Add("back", Op("twice", x), [](Match& m) { return m.Emit("neg", {m[x]}); });
  CHECK_THAT(Failure(kTwoNegs),
             ContainsSubstring("do not settle; the last to fire were 'back', 'there'"));
  const RunResult limited = RunPasses(Read(kTwoNegs), "peephole", {.rewrite_limit = 1});
  CHECK(limited.statistics.at(0).rules.size() == 1);
}

TEST_CASE_METHOD(Rewriting, "A rule in no registered group is skipped as PASS/RULE") {
  registry().AddPass("own", "", [](Graph& graph, PassContext& pass) {
    RuleSet own;
    own.Add("first", Op("neg", Op("neg", x)), [](Match& m) { return m[x]; });
    own.Add("second", Op("neg", Op("neg", x)), [](Match& m) { return m[x]; });
    return Rewrite(graph, pass, own);
  });
  const RunResult result = RunPasses(Read(kTwoNegs), "own", {.skip = {"own/first"}});
  REQUIRE(result.ok());
  CHECK(result.statistics.at(0).rules.at("second").rewrites == 1);
  for (const char* unknown : {"first", "owl/first"}) {
    CHECK(RunPasses(Read(kTwoNegs), "own", {.skip = {unknown}}).outcome ==
          RunOutcome::kBadPipeline);
  }
}

}  // namespace
}  // namespace tenon
