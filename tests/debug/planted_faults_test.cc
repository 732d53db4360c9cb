// Each rule here has a right form and a faulty one. All fire on one graph, and the check must name
// the one that is faulty.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/debug/fixture.h"

namespace tenon::debug {
namespace {

using Catch::Matchers::ContainsSubstring;

// Each node that a rule gets wrong is named after that rule.
constexpr std::string_view kGraph = R"(graph opsets {"" = 17} (%x: f32[3,3], %y: f32[3,3]) {
  %shift = Constant() {value = f32[]{-0.5}}
  %two = Constant() {value = f32[]{2}}
  %three = Constant() {value = f32[]{3}}
  %one = Constant() {value = i64[]{1}}
  %s = Add(%x, %shift)
  %big = Add(%y, %two)
  %a = Sub(%x, %y) loc("sub")
  %b = Div(%x, %big) loc("div")
  %c = Greater(%x, %y) loc("greater")
  %max = Max(%x, %y)
  %d = GreaterOrEqual(%x, %max) loc("greater-or-equal")
  %e = Softmax(%a) {axis = 1} loc("softmax")
  %product = MatMul(%e, %y)
  %f = Transpose(%product) loc("transposed-product")
  %g = Gemm(%f, %y) {transB = 1} loc("gemm")
  %square = Pow(%g, %two)
  %h = Pow(%square, %three) loc("square")
  %positive = Sigmoid(%x)
  %same = Abs(%positive)
  %i = Abs(%s) loc("abs-of-sigmoid")
  %flat = LeakyRelu(%s) {alpha = 0.0}
  %j = LeakyRelu(%s) {alpha = 0.5} loc("leaky-relu")
  %k = Floor(%s) loc("floor")
  %l = Gather(%same, %one) loc("gather")
  %m = Trilu(%x) loc("trilu")
  %n = CumSum(%flat, %one) loc("cumsum")
  %o = ReduceMean(%x) {axes = [1], keepdims = 0} loc("mean")
  %p = ReduceMin(%y) {axes = [1], keepdims = 0} loc("min")
  %not = Not(%c)
  %q = Where(%not, %x, %y) loc("where-not")
  %ss = Mul(%s, %s)
  %r = Sqrt(%ss) loc("root-of-square")
  %nx = Neg(%x)
  %ny = Neg(%y)
  %t = Concat(%nx, %ny) {axis = 0} loc("concat-of-neg")
  %ex = Exp(%x)
  %ey = Exp(%y)
  %u = Mul(%ex, %ey) loc("exp-times-exp")
  %wide = Cast(%big) {to = 11}
  %back = Cast(%wide) {to = 1}
  %whole = Cast(%back) {to = 7}
  %v = Cast(%whole) {to = 1} loc("cast-and-back")
  %w = Softplus(%b) loc("softplus")
  return %d, %h, %i, %j, %k, %l, %m, %n, %o, %p, %q, %r, %t, %u, %v, %w
})";

constexpr Var a{"a"}, b{"b"}, c{"c"};

Operand Number(Match& m, float value) { return m.Constant(Tensor::Scalar(value)); }
Operand Ints(Match& m, int64_t value) { return m.Constant(Tensor::Vector<int64_t>({value})); }
Operand Matrix(Match& m, const std::vector<float>& values) {
  return m.Constant(Tensor::Of<float>({3, 3}, values));
}

void AddRules(RuleSet& rules, const std::string& faulty) {
  const auto add = [&](const std::string& name, const Pattern& pattern,
                       Operand (*rewrite)(Match&, bool), Caller at = Caller::current()) {
    rules.Add(name, pattern, [=, bug = name == faulty](Match& m) { return rewrite(m, bug); }, at);
  };
  // Swapped operands.
  add("sub", Op("Sub", a, b), [](Match& m, bool bug) {
    return m.Emit("Add", {m[bug ? b : a], m.Emit("Neg", {m[bug ? a : b]})});
  });
  add("div", Op("Div", a, b), [](Match& m, bool bug) {
    return m.Emit("Mul", {m[bug ? b : a], m.Emit("Reciprocal", {m[bug ? a : b]})});
  });
  add("greater", Op("Greater", a, b),
      [](Match& m, bool bug) { return m.Emit("Less", {m[bug ? a : b], m[bug ? b : a]}); });
  add("where-not", Op("Where", Op("Not", c), a, b),
      [](Match& m, bool bug) { return m.Emit("Where", {m[c], m[bug ? a : b], m[bug ? b : a]}); });
  add("concat-of-neg", Op("Concat", Op("Neg", a), Op("Neg", b)), [](Match& m, bool bug) {
    return m.Emit("Neg", {m.Emit("Concat", {m[bug ? b : a], m[bug ? a : b]}, {{"axis", 0}})});
  });
  // Wrong axes.
  add("softmax", Op("Softmax", a), [](Match& m, bool bug) {
    return m.Emit("Exp", {m.Emit("LogSoftmax", {m[a]}, {{"axis", bug ? 0 : 1}})});
  });
  add("transposed-product", Op("Transpose", Op("MatMul", a, b)), [](Match& m, bool bug) {
    return m.Emit("Einsum", {m[a], m[b]}, {{"equation", bug ? "ik,kj->ij" : "ik,kj->ji"}});
  });
  add("gemm", Op("Gemm", a, b), [](Match& m, bool bug) {
    return m.Emit("MatMul", {m[a], bug ? m[b] : m.Emit("Transpose", {m[b]})});
  });
  add("min", Op("ReduceMin", a), [](Match& m, bool bug) {
    return m.Emit("Neg", {m.Emit("ReduceMax", {m.Emit("Neg", {m[a]})},
                                 {{"axes", Shape{bug ? 0 : 1}}, {"keepdims", 0}})});
  });
  // Dropped guards.
  add("square", Op("Pow", a, Const(c)), [](Match& m, bool bug) {
    return bug || m.tensor(c).DoubleAt(0) == 2 ? m.Emit("Mul", {m[a], m[a]}) : nullptr;
  });
  add("abs-of-sigmoid", Op("Abs", a),
      [](Match& m, bool bug) { return bug || m[a]->ProducedBy("Sigmoid") ? m[a] : nullptr; });
  add("leaky-relu", Op("LeakyRelu", a), [](Match& m, bool bug) {
    return bug || m.root().FloatOr("alpha", 1) == 0 ? m.Emit("Relu", {m[a]}) : nullptr;
  });
  add("cast-and-back", Op("Cast", Op("Cast", a).As(b)), [](Match& m, bool bug) {
    const bool is_lossless = m[b]->type().element_type() == ElementType::kFloat64;
    return m[a]->type() == m.root().output().type() && (bug || is_lossless) ? m[a] : nullptr;
  });
  // Off by one.
  add("greater-or-equal", Op("GreaterOrEqual", a, b), [](Match& m, bool bug) {
    return bug ? m.Emit("Less", {m[b], m[a]}) : m.Emit("Not", {m.Emit("Less", {m[a], m[b]})});
  });
  add("floor", Op("Floor", a), [](Match& m, bool bug) {
    return bug ? m.Emit("Ceil", {m[a]}) : m.Emit("Neg", {m.Emit("Ceil", {m.Emit("Neg", {m[a]})})});
  });
  add("gather", Op("Gather", a, Const(c)), [](Match& m, bool bug) {
    const int64_t row = m.tensor(c).IntAt(0) - (bug ? 1 : 0);
    return m.Emit("Squeeze", {m.Emit("Slice", {m[a], Ints(m, row), Ints(m, row + 1)}), Ints(m, 0)});
  });
  add("trilu", Op("Trilu", a), [](Match& m, bool bug) {
    const float diagonal = bug ? 0 : 1;
    return m.Emit("Mul", {m[a], Matrix(m, {diagonal, 1, 1, 0, diagonal, 1, 0, 0, diagonal})});
  });
  add("cumsum", Op("CumSum", a, Const(c)), [](Match& m, bool bug) {
    const float diagonal = bug ? 0 : 1;
    return m.Emit("MatMul", {m[a], Matrix(m, {diagonal, 1, 1, 0, diagonal, 1, 0, 0, diagonal})});
  });
  add("mean", Op("ReduceMean", a), [](Match& m, bool bug) {
    const Operand sum = m.Emit("ReduceSum", {m[a], Ints(m, 1)}, {{"keepdims", 0}});
    return m.Emit("Mul", {sum, Number(m, 1.0F / (bug ? 2 : 3))});
  });
  // False identities.
  add("root-of-square", Op("Sqrt", Op("Mul", a, a)),
      [](Match& m, bool bug) { return bug ? m[a] : m.Emit("Max", {m[a], m.Emit("Neg", {m[a]})}); });
  add("exp-times-exp", Op("Mul", Op("Exp", a), Op("Exp", b)), [](Match& m, bool bug) {
    return m.Emit("Exp", {m.Emit(bug ? "Mul" : "Add", {m[a], m[b]})});
  });
  add("softplus", Op("Softplus", a), [](Match& m, bool bug) {
    return m.Emit("Log", {m.Emit("Add", {m.Emit("Exp", {m[a]}), Number(m, bug ? 1.01F : 1)})});
  });
}

struct Planted : Fixture {
  explicit Planted(const std::string& faulty) {
    RuleSet& rules = context.registry().rules("planted");
    AddRules(rules, faulty);
    context.registry().AddPass("planted", "", [&rules](Graph& graph, PassContext& pass) {
      return Rewrite(graph, pass, rules);
    });
    module = Read(kGraph);
  }
  CheckedRun Run(const RunOptions& options = {}) {
    return Check(*module, "dce,planted,cse", options);
  }

  std::unique_ptr<Module> module;
};

TEST_CASE("each planted fault is blamed on its own rule, line and node") {
  Planted sound("");
  const CheckedRun clean = sound.Run();
  INFO(clean.run.status().message() << clean.check.summary);
  REQUIRE(clean.check.verdict == Verdict::kSame);
  const auto& rules = sound.context.registry().rules("planted").rules();
  REQUIRE(rules.size() == 22);

  for (const Rule& rule : rules) {
    INFO(rule.name);
    CHECK(clean.run.statistics[1].rules.at(rule.name).rewrites > 0);
    Planted planted(rule.name);
    const CheckedRun result = planted.Run();
    REQUIRE(result.run.outcome == RunOutcome::kPassFailed);
    const Diagnostic& error = result.run.diagnostics.back();
    CHECK(error.code == "numeric-mismatch");
    CHECK(error.pass == "planted");
    CHECK(error.rule == rule.name);
    CHECK(error.cpp_line == static_cast<int>(rule.where.line()));
    CHECK(error.location == "node '" + rule.name + "'");
    CHECK_THAT(error.message, ContainsSubstring("the first value that differs"));
  }
}

TEST_CASE("skipping leaves out the faulty rule and keeps the others") {
  Planted planted("softmax");
  const CheckedRun result = planted.Run({.on_failure = OnFailure::kSkip});
  CHECK(result.run.ok());
  CHECK(result.check.verdict == Verdict::kSame);
  CHECK_THAT(Format(result.run.diagnostics.at(0)),
             ContainsSubstring("warning") && ContainsSubstring("the rule 'softmax' is undone"));
  CHECK_THAT(Print(*planted.module), ContainsSubstring("= Softmax(") && !ContainsSubstring("Sub("));
}

}  // namespace
}  // namespace tenon::debug
