// Patterns over outputs, attributes and users, several roots, and the explanation of a miss.

#include <absl/strings/str_cat.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tenon/rewrite/apply.h"
#include "tenon/rewrite/speculation.h"
#include "tenon/rewrite/trait_patterns.h"
#include "tenon/text/text.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace siblings {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr Var kX{"x"}, kA{"a"}, kB{"b"}, kSame{"same"};

Pattern TwoSubs() { return AllOf({Op("sub", kX, kA), Op("sub", kX, kB)}); }

// sub(x, a), sub(x, b) -> mix(x, a, b)
Replacement MergeSubs(Match& m) {
  Node& both = m.Create("mix", {m[kX], m[kA], m[kB]}, {}, 2);
  return Replacement::Of(
      {{m.root(0).output(), both.output(0)}, {m.root(1).output(), both.output(1)}});
}

std::string Program(std::string_view body) {
  return absl::StrCat("graph (%p: int, %q: int) { ", body, " }");
}

class Siblings : public toy::Toy {
 protected:
  RuleSet& rules() { return registry().rules("peephole"); }

  // The pass "by-hand" tries the rules through ApplyRule.
  Siblings() {
    registry().AddPass("by-hand", "", [this](Graph& graph, PassContext& pass) {
      for (Node& node : graph.Walk()) {
        const auto substitute = [&](const Replacement& r) { node.ReplaceWith(r.values()); };
        ApplyRule(rules().rules().front(), node, ShapeFacts(), pass, substitute);
      }
    });
  }

  void Becomes(std::string_view before, std::string_view after) {
    for (const char* pass : {"peephole", "by-hand"}) {
      Module& module = Read(Program(before));
      toy::Run(module, pass);
      // Read again, since an untyped replacement leaves its users their old types.
      CHECK(Normalized(toy::Text(module)) == Normalized(Program(after)));
    }
  }
  void Stays(std::string_view body) {
    for (const char* pass : {"peephole", "by-hand"}) ExpectUnchanged(pass, Program(body));
  }

  // The names of the roots of each match.
  std::string Matches(const Pattern& pattern, std::string_view body) {
    std::string found;
    RuleSet probe;
    probe.Add("probe", pattern, [&](Match& m) {
      if (!found.empty()) found += " ";
      for (size_t i = 0; i < m.num_roots(); ++i) found += m.root(i).output().name();
      return nullptr;
    });
    const std::string name = absl::StrCat("probe", ++probes_);
    registry().AddPass(name, "", [&](Graph& graph, PassContext& pass) {
      return Rewrite(graph, pass, {.rules = {&probe}, .infer_shapes = false});
    });
    toy::Run(Read(Program(absl::StrCat(body, "  return %p"))), name);
    return found;
  }

  std::string Explain(std::string_view body, RunOptions options = {},
                      std::string_view passes = "peephole") {
    if (options.explain.empty()) options.explain = {"r"};
    return toy::Messages(RunPasses(Read(Program(body)), passes, options));
  }

  // A graph in which `count` nodes of `op` read %p, and a print reads each.
  Module& Hub(const char* op, int count) {
    Module& module = Read(Program("return %q"));
    Builder builder = Builder::AtEnd(module.main());
    for (int i = 0; i < count; ++i) {
      builder.Create("print", {builder.Emit(op, {module.main().argument(), builder.Constant(i)})},
                     {}, 0);
    }
    return module;
  }

 private:
  int probes_ = 0;
};

TEST_CASE_METHOD(Siblings, "A pattern can name any output") {
  const std::string_view body = "%a, %b = mix(%p)  %c = neg(%a)  %d = neg(%b)";
  CHECK(Matches(Op("neg", AnyOp("mix")), body) == "c");
  CHECK(Matches(Op("neg", AnyOp("mix").Output(1)), body) == "d");
  CHECK(Matches(Op("neg", AnyOp("mix").AnyOutput()), body) == "c d");
  CHECK(Matches(AnyOp("mix").Output(2), body).empty());
  CHECK(Matches(AnyOp("mix").AnyOutput(), body) == "a a");

  rules().Add("second", Op("mix", kX).Output(1), [](Match& m) { return m.Emit("neg", {m[kX]}); });
  Becomes("%a, %b = mix(%p)  return %b", "%b = neg(%p)  return %b");
  Stays("%a, %b = mix(%p)  return %a, %b");
}

TEST_CASE_METHOD(Siblings, "A pattern can test and bind attributes") {
  const std::string_view body = "%a = mix(%p) {n = 1}  %b = mix(%a) {n = 2}  %c = mix(%b)";
  CHECK(Matches(AnyOp("mix").With("n", 2), body) == "b");
  CHECK(Matches(AnyOp("mix").With("n", 2, 2), body) == "b c");
  CHECK(Matches(Op("mix", AnyOp("mix").With("n", kSame)).With("n", kSame, 2), body) == "c");
  CHECK(Matches(AnyOp("mix").With("e", 0.1), "%a = mix() {e = 0.10000000149011612}") == "a");

  rules().Add("read", Op("mix", kX).With("n", kSame), [](Match& m) -> Replacement {
    CHECK_THROWS_AS(m.attribute(kX), IrError);
    if (m.attribute(kSame).is_null()) return nullptr;
    return m.Constant(m.attribute(kSame));
  });
  Becomes("%a = mix(%p) {n = 7}  %b = mix(%a)  return %b",
          "%a = const() {value = 7}  %b = mix(%a)  return %b");
}

TEST_CASE_METHOD(Siblings, "A pattern can ask for some or all users") {
  const std::string_view body =
      "%a = twice(%p)  %b = neg(%a)  %c = neg(%a)  %d = twice(%q)  %e = neg(%d)  %f = add(%d, %q)";
  const Pattern neg = AnyOp("neg");
  CHECK(Matches(AnyOp("twice").UsedBy(neg), body) == "a a d");
  CHECK(Matches(AnyOp("twice").UsedBy(neg).UsedBy(neg), body) == "a a");
  CHECK(Matches(Op("twice", kX).UsedBy(Op("add", kX, kA)), body) == "d");
  CHECK(Matches(Op("neg", Pattern(kX).UsedBy(neg)), body) == "b c");
  CHECK(Matches(AnyOp("twice").OnlyUsedBy(neg), body) == "a");
  CHECK(Matches(Op("twice", Pattern(kX).OnlyUsedBy(AnyOp("twice"))), "%a = twice(%p)").empty());

  const std::string_view subs = "%a = sub(%q, %p)  %b = sub(%q, %a)";
  CHECK(Matches(Op("sub", Pattern(kX).OnlyUsedBy(Op("sub", kX, kB)), kA), subs) == "a b");
  CHECK(Matches(Op("sub", Pattern(kX).OnlyUsedBy(Op("sub", kX, kA)), kA), subs).empty());
}

TEST_CASE_METHOD(Siblings, "A pattern can ask for a trait, wherever it can name an operator") {
  registry().AddOperator("shuffle", {.traits = Trait::kMovesData});
  registry().AddOperator("flat", {.traits = Trait::kReshapes});
  registry().AddOperator("noisy", {.traits = Trait::kReshapes, .effects = Effects::kRandom});
  const std::string_view body =
      "%t = mix()  %a = shuffle(%t)  %b = flat(%a)  %c = noisy(%b)  %d = flat(%p)  %e, %f = "
      "flat(%t)";
  CHECK(Matches(AnyOp(Trait::kMovesData), body) == "a b");
  CHECK(Matches(Op(Trait::kReshapes, AnyOp(Trait::kMovesData)), body) == "b");
  CHECK(Matches(AnyOp("mix").UsedBy(AnyOp(Trait::kMovesData)), body) == "t");
  rules().Add("r", AnyOp(Trait::kElementwise | Trait::kMovesData), MergeSubs);
  CHECK_THAT(Explain("return %p"), ContainsSubstring("<elementwise+moves-data>, never occurs"));
}

TEST_CASE_METHOD(Siblings, "Later roots come in the graph's order, however deep the shared value") {
  CHECK(Matches(TwoSubs(), "%a = sub(%p, %q)  %b = sub(%p, %q)  %c = sub(%p, %q)") ==
        "ab ac bc ba ca cb");
  CHECK(Matches(AllOf({Op("twice", kX), Op("neg", Op("add", kA, kX))}),
                "%a = add(%p, %q)  %b = neg(%a)  %c = twice(%p)  %d = twice(%b)") == "cb");
}

TEST_CASE_METHOD(Siblings, "A pattern that cannot work is refused as it is made") {
  const auto add = [&](const Pattern& p) { rules().Add("r", p, MergeSubs); };
  CHECK_THROWS_WITH(Const(kA).Output(1), "Output needs an Op, not Const(a)");
  CHECK_THROWS_WITH(Pattern(kX).With("n", 1), "With needs an Op, not x");
  CHECK_THROWS_WITH(Pattern(kX).UsedBy(kA), "UsedBy needs an Op, not a");
  CHECK_THROWS_WITH(AllOf({}), "AllOf needs a root");
  CHECK_THROWS_WITH(AllOf({Op("neg", kX), Op("neg", kA)}), ContainsSubstring("neg(a) shares no"));
  CHECK_THROWS_WITH(add(Op("neg", TwoSubs())), ContainsSubstring("AllOf as an operand"));
  CHECK_THROWS_WITH(add(Op("neg", kX).With("n", kX)), ContainsSubstring("value and an attribute"));
}

TEST_CASE_METHOD(Siblings, "New nodes go where their operands are and all users see them") {
  rules().Add("merge", TwoSubs(), MergeSubs);
  Becomes("%a = sub(%p, %q)  print(%a)  %w = neg(%q)  %b = sub(%p, %w)  return %b",
          "%w = neg(%q)  %a, %b = mix(%p, %q, %w)  print(%a)  return %b");
  Becomes(
      "%a = sub(%p, %q)  %u = neg(%a)  %r = random()  print(%u)  %w = neg(%r)  "
      "%b = sub(%p, %w)  return %b",
      "%r = random()  %w = neg(%r)  %a, %b = mix(%p, %q, %w)  %u: int = neg(%a)  print(%u)  "
      "return %b");
  Becomes(
      "%s = scope() () { %k = const() {value = 1}  %a = sub(%p, %k)  yield %a }  "
      "%b = sub(%p, %q)  return %s, %b",
      "%k = const() {value = 1}  %a, %b = mix(%p, %k, %q)  %s: int = scope() () { yield %a }  "
      "return %s, %b");
}

TEST_CASE_METHOD(Siblings, "A rule declines where its nodes have no place") {
  rules().Add("r", TwoSubs(), MergeSubs);
  const auto refused = [&](std::string_view body, const char* reason) {
    Stays(body);
    CHECK_THAT(Explain(body), ContainsSubstring(reason));
    CHECK_THAT(Explain(body, {}, "by-hand"), ContainsSubstring(reason));
  };
  refused("%a = sub(%p, %q)  %w = neg(%a)  %b = sub(%p, %w)  return %b", "depend on itself");
  refused("%a = sub(%p, %q)  print(%a)  %w = random()  %b = sub(%p, %w)  return %b",
          "cross an effect");
  refused("%m = list()  %a = sub(%m, %m)  store(%m, %p)  %b = sub(%m, %m)  return %a, %b",
          "cross an effect");
  refused(
      "%a = sub(%p, %q)  %s = scope() () { %w = neg(%q)  %b = sub(%p, %w)  yield %b }  "
      "return %a, %s",
      "no block has the operands");
}

TEST_CASE_METHOD(Siblings, "A node that may fail does not leave its branch") {
  rules().Add("r", TwoSubs(), MergeSubs);
  const std::string_view body =
      "%a = sub(%p, %q)  %s = if(%p) () { %b = sub(%p, %p)  yield %b } () { yield %q }  "
      "return %a, %s";
  Stays(body);
  CHECK_THAT(Explain(body), ContainsSubstring("its replacement may fail"));
}

TEST_CASE_METHOD(Siblings, "Merging siblings keeps what random programs compute") {
  registry().shared<Speculation>().cannot_fail[""] = [](const Node&) { return true; };
  rules().Add("merge", AllOf({Op("add", kX, kA), Op("add", kX, kB)}), [](Match& m) {
    const auto sum = [&](Var other) { return m.Emit("sub", {m[kX], m.Emit("neg", {m[other]})}); };
    Node& both = m.Create("unpack", {m.Emit("pack", {sum(kA), sum(kB)})}, {}, 2);
    return Replacement::Of(
        {{m.root(0).output(), both.output(0)}, {m.root(1).output(), both.output(1)}});
  });
  int64_t rewrites = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    std::mt19937 random(seed);
    Module module(context());
    toy::BuildRandomProgram(module, random);
    const std::vector<int64_t> before = toy::Interpret(module, 3, -2);
    rewrites += toy::Run(module, "peephole").statistics.at(0).rules["merge"].rewrites;
    REQUIRE(toy::Interpret(module, 3, -2) == before);
  }
  CHECK(rewrites > 50);
}

TEST_CASE_METHOD(Siblings, "The rewriter's checks hold for each replaced value") {
  registry().AddOperator(
      "rough", {.sensitivity = [](const Node&, size_t, Deviation later) { return later; }});
  // The value that is replaced last is no root, and no variable.
  Rule& rule = rules().Add("r", Op("rough", kX, AnyOp("rough")), [](Match& m) {
    return Replacement::Of({{m.root().output(), m[kX]}, {m.root().input(1), m[kX]}});
  });
  const auto explain = [&](std::string_view type, std::string_view user, RunOptions options = {}) {
    options.explain = {"r"};
    return toy::Messages(RunPasses(
        Read(absl::StrCat("graph (%p: f32[2]) { %a: ", type, " = rough(%p)  ",
                          "%b: f32[2] = rough(%p, %a)  %c = ", user, "(%a)  return %b, %c }")),
        "peephole", options));
  };
  CHECK_THAT(explain("f32[2]", "mix"), ContainsSubstring("fired 1 time"));
  CHECK_THAT(explain("f32[3]", "mix"), ContainsSubstring("[replacement-type]"));
  CHECK_THAT(explain("f32[2]<\"NHWC\">", "mix"), ContainsSubstring("has an encoding"));
  rule.Inexact();
  CHECK_THAT(explain("f32[2]", "rough"), ContainsSubstring("fired 1 time"));
  CHECK_THAT(explain("f32[2]", "mix"), ContainsSubstring("would see the rounding"));
  CHECK_THAT(explain("f32[2]", "rough", {.exact = true}), ContainsSubstring("this run is exact"));
}

TEST_CASE_METHOD(Siblings, "Each replaced value passes on its annotations") {
  registry().AddAnnotation("tag", {.follows_replacement = true});
  rules().Add("merge", TwoSubs(), MergeSubs);
  Module& module = Read(Program("%a = sub(%p, %q)  %b = sub(%p, %p)  return %a, %b"));
  toy::Named(module.main(), "b").Annotate("tag", 5);
  toy::Run(module, "peephole");
  CHECK(module.main().result(1).index() == 1);
  CHECK(module.main().result(1).annotations().Find("tag") != nullptr);
}

TEST_CASE_METHOD(Siblings, "A value cannot be replaced twice") {
  rules().Add("r", Op("sub", kX, kA), [](Match& m) {
    return Replacement::Of({{m.root().output(), m[kX]}, {m.root().output(), m[kA]}});
  });
  CHECK_THAT(Explain("%a = sub(%p, %q)  return %a"), ContainsSubstring("replaced with two values"));
}

TEST_CASE_METHOD(Siblings, "A root comes again when its users change") {
  rules().Add("last", AnyOp("mix").OnlyUsedBy(AnyOp("neg").UsedBy(AnyOp("add"))),
              [](Match& m) { return &m.root().input(); });
  rules().Add("twice", Op("twice", kX), [](Match& m) { return m.Emit("add", {m[kX], m[kX]}); });
  Expect("peephole", Program("%a = mix(%p)  %b = neg(%a)  %c = twice(%b)  return %c"),
         Program("%b = neg(%p)  %c = add(%b, %b)  return %c"));
}

TEST_CASE_METHOD(Siblings, "Very many siblings are merged, each looked at a few times") {
  int looks = 0;
  const auto count = [&](const Value&) { return ++looks > 0; };
  rules().Add("merge", AllOf({Op("sub", kX, kA), Op("sub", kX, kB).Where(count)}), MergeSubs);
  for (const char* pass : {"peephole", "by-hand"}) {
    looks = 0;
    Module& module = Hub("sub", 2000);
    toy::Run(module, pass);
    CHECK(module.main().Walk("sub").ToVector().empty());
    CHECK(looks == 1000);
  }
}

TEST_CASE_METHOD(Siblings, "Siblings that merge again and again make a balanced tree") {
  rules().Add("merge", TwoSubs(), [](Match& m) {
    Node& both = m.Create("mix", {m.Emit("sub", {m[kX], m.Constant(0)})}, {}, 2);
    return Replacement::Of(
        {{m.root(0).output(), both.output(0)}, {m.root(1).output(), both.output(1)}});
  });
  Module& module = Hub("sub", 256);
  toy::Run(module, "peephole");
  int deepest = 0;
  for (const Node& print : module.main().Walk("print")) {
    int depth = 0;
    for (const Node* node = print.input().producer(); node->Is("mix"); ++depth) {
      node = node->input().producer();
    }
    deepest = std::max(deepest, depth);
  }
  CHECK(deepest >= 8);
  CHECK(deepest <= 16);
}

TEST_CASE_METHOD(Siblings, "A rule that declines all of very many siblings gets linear time") {
  int64_t calls = 0;
  rules().Add("r", TwoSubs(), [&](Match&) {
    ++calls;
    return nullptr;
  });
  const RunResult run = toy::Run(Hub("sub", 1000), "peephole");
  CHECK(calls < 400 * 1000);
  CHECK(run.statistics.at(0).counters.contains("searches cut short among a value's many users"));
}

TEST_CASE_METHOD(Siblings, "Very many users are not all checked again after each rewrite") {
  const Pattern shared = Pattern(kX).OnlyUsedBy(AnyOf({Op("sub", kX, kB), Op("add", kX, kB)}));
  rules().Add("r", Op("sub", shared, kA), [](Match& m) { return m.Emit("add", {m[kX], m[kA]}); });
  const RunResult run = toy::Run(Hub("sub", 2000), "peephole");
  CHECK(run.statistics.at(0).rules.at("r").rewrites == 2000);

  Module& spoilt = Hub("sub", 100);
  spoilt.main().SetResult(0, spoilt.main().argument());
  CHECK(toy::Run(spoilt, "peephole").statistics.at(0).edits == 0);
}

TEST_CASE_METHOD(Siblings, "An explanation names the part of the pattern that failed") {
  int count = 0;
  const auto says = [&](const Pattern& pattern, std::string_view body, const std::string& words) {
    const std::string name = absl::StrCat("r", ++count);
    rules().Add(name, pattern, [](Match&) { return nullptr; });
    CHECK_THAT(Explain(absl::StrCat(body, "  return %a"), {.explain = {name}}),
               ContainsSubstring(words));
  };
  const std::string_view negs = "%n = neg(%p)  %a = neg(%n)";
  says(Op("neg", Op("neg", Const(kA))), negs,
       "expects Const(a), but %p is an input\n    %a: int = neg(%n)\n  note: at %n");
  says(Op("neg", AnyOf({AnyOp("add"), Const(kA)})), negs, "expects add(...) | Const(a), but");
  says(Op("neg", kX, kA), negs, "that operand is absent");
  says(Op("neg"), negs, "the node has 1 operand");
  says(AnyOp("neg").Output(1), negs, "this neg has no such output");
  says(Op("sub", kX, kX), "%a = sub(%p, %q)", "the same value for each x, but %q is not %p");
  says(Op("sub", Pattern(kX).OneUse(), kA), "%a = sub(%p, %p)", "one use, but %p has several");
  says(AnyOp("mix").With("n", 1), "%a = mix() {n = 2}", "'n' of mix(...) to be 1, but it is 2");
  says(AnyOp("neg").UsedBy(AnyOp("add")), negs, "%n has no further add among its users");
  says(AnyOp("neg").OnlyUsedBy(AnyOp("add")), negs, "to be add(...), but %n is read by neg");
  says(TwoSubs(), "%a = sub(%p, %q)", "expects sub(x, b) as root 2 of 2");
  says(AnyOp("dot"), negs, "its root, dot, never occurs");
  const std::string line = absl::StrCat("user_patterns_test.cc:", __LINE__ + 1);
  says(AnyOp("neg").Where([](const Value&) { return false; }), negs, line);
}

TEST_CASE_METHOD(Siblings, "What a rule has made itself is no miss") {
  rules().Add("r", Op("neg", Op("twice", kX)), [](Match& m) { return m.Emit("neg", {m[kX]}); });
  CHECK(Explain("%t = twice(%p)  %a = neg(%t)  return %a") ==
        "note: the rule 'r' fired 1 time [explain]\n");
}

TEST_CASE_METHOD(Siblings, "An explanation says what became of a match") {
  const std::string line = absl::StrCat("user_patterns_test.cc:", __LINE__ + 3);
  rules().Add("early", Op("neg", AnyOp("twice")), [](Match& m) { return &m.root().input(); });
  rules().Add("r", Op("neg", kX), [](Match& m) -> Replacement {
    if (m[kX]->name() == "p") return nullptr;
    if (m[kX]->name() == "q") return Replacement::Decline("q is special");
    return m.Emit("mix", {m[kX]});
  });
  registry().AddPass("strict", "", [](Graph&, PassContext& pass) {
    pass.shared<RewriteTarget>().is_legal = [](const Node& node) { return !node.Is("mix"); };
  });
  const std::string_view fits = "%n = add(%p, %q)  %a = neg(%n)  return %a";
  CHECK_THAT(Explain("%a = neg(%p)  %b = neg(%p)  %c = neg(%q)  return %a, %b, %c"),
             ContainsSubstring("did not fire: it missed 3 nodes") && ContainsSubstring(line) &&
                 ContainsSubstring("likewise at 1 other node") &&
                 ContainsSubstring("q is special"));
  CHECK_THAT(Explain("%t = twice(%p)  %a = neg(%t)  return %a"),
             ContainsSubstring("'early' rewrites the node first"));
  CHECK(Explain(fits) == "note: the rule 'r' fired 1 time [explain]\n");
  CHECK_THAT(Explain(fits, {}, "strict,peephole"), ContainsSubstring("the target rejects"));
  CHECK_THAT(Explain(fits, {.skip = {"r"}}), ContainsSubstring("it is skipped"));
  CHECK_THAT(Explain(fits, {.rewrite_limit = 0}), ContainsSubstring("the limit on rewrites"));
  CHECK_THAT(Explain(fits, {}, "dce"), ContainsSubstring("no pass of this pipeline tried it"));
  CHECK_THAT(Explain(fits, {.explain = {"erly"}}), ContainsSubstring("did you mean 'early'?"));
  CHECK_THAT(Explain(fits, {.explain = {"peephole/erly"}}), ContainsSubstring("mean 'early'?"));
}

}  // namespace
}  // namespace siblings
}  // namespace tenon
