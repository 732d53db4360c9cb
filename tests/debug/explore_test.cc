// Each planted rule lacks one kind of guard, and is right on the one case that it is given.

#include "tenon/debug/explore.h"

#include <absl/strings/str_cat.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cmath>
#include <cstdlib>

#include "tenon/onnx/ops.h"
#include "tests/debug/fixture.h"

namespace tenon::debug {
namespace {

using Catch::Matchers::ContainsSubstring;

struct ExploreFixture : Fixture {
  static constexpr Var x{"x"}, y{"y"}, c{"c"}, inner{"inner"};

  ExploreFixture() {
    context.registry().AddPass("mine", "", [this](Graph& graph, PassContext& pass) {
      return Rewrite(graph, pass, rules);
    });
  }

  static std::string CaseOf(std::string_view graph) {
    return absl::StrCat("=== a case\npasses: mine\ngraph opsets {\"\" = 17} ", graph, "\n");
  }

  absl::StatusOr<Exploration> ExploreText(std::string_view text, int64_t variants,
                                          Executor& executor = runtime()) {
    return Explore(context, ReadPassTests(text, "t.tir").value(), executor,
                   {.seconds = {}, .variants = variants});
  }

  // Finds the fault, and then again in the case that it printed, with no variant.
  Finding RequireFault(std::string_view graph, Finding::Kind kind = Finding::Kind::kWrongResult,
                       Executor& executor = runtime()) {
    REQUIRE(ExploreText(CaseOf(graph), 0, executor).value().findings.empty());
    const Exploration found = ExploreText(CaseOf(graph), 3000, executor).value();
    REQUIRE(found.findings.size() == 1);
    const Finding& finding = found.findings[0];
    INFO(finding.test_case);
    CHECK(finding.kind == kind);
    CHECK(finding.origin == "t.tir:1");

    const PassTestCase pasted = RunPassTests(context, finding.test_case, "t.tir").value().cases[0];
    CHECK(pasted.error.empty());
    CHECK(!pasted.passed());
    CHECK(ExploreText(finding.test_case, 0, executor).value().findings.size() == 1);
    return finding;
  }

  static bool IsAll(const Tensor& tensor, double number) {
    return std::ranges::all_of(tensor.ToDoubles(), [&](double value) { return value == number; });
  }

  RuleSet rules;
};

TEST_CASE_METHOD(ExploreFixture, "exploring finds a rule that is wrong for a NaN") {
  rules.Add("not-less", Op(onnx::kNot, Op(onnx::kLess, x, y)), [](Match& m) -> Replacement {
    const ElementType type = m[x]->type().element_type();
    if (m.graph().opset("") < 16 || !(IsFloat(type) || type == ElementType::kInt32)) return nullptr;
    return m.Emit(onnx::kGreaterOrEqual, {m[x], m[y]});
  });
  const Finding finding = RequireFault(R"((%a: i32[4,5], %b: i32[4,5]) {
    %n = Abs(%a)
    %l = Less(%n, %b)
    %y = Not(%l)
    return %y })");
  CHECK(finding.rules == std::vector<std::string>{"not-less"});
  CHECK_THAT(finding.test_case,
             ContainsSubstring("nan") && !ContainsSubstring("Abs") && !ContainsSubstring("4,5"));
  CHECK_THAT(ToString(finding), ContainsSubstring("t.tir:1: FAILED: not-less: a wrong result"));
}

TEST_CASE_METHOD(ExploreFixture, "exploring finds a rule that forgets broadcasting") {
  rules.Add("times-one", Op(onnx::kMul, x, Const(c)), [](Match& m) {
    return m[x]->type().static_shape() && IsAll(m.tensor(c), 1) ? m[x] : nullptr;
  });
  RequireFault(R"((%x: f32[2,3]) {
    %c = Constant() {value = f32[]{1}}
    %y = Mul(%x, %c)
    return %y })",
               Finding::Kind::kInvalidResult);
}

TEST_CASE_METHOD(ExploreFixture, "exploring finds a rule that overlooks an attribute") {
  rules.Add("abs-of-gate", Op(onnx::kAbs, Op(onnx::kHardSigmoid, x).As(inner)), [](Match& m) {
    return m.Emit(onnx::kHardSigmoid, {m[x]}, {{"alpha", m.node(inner).FloatOr("alpha", 0.2F)}});
  });
  const Finding finding = RequireFault(R"((%x: f32[3]) {
    %h = HardSigmoid(%x)
    %y = Abs(%h)
    return %y })");
  CHECK_THAT(finding.test_case, ContainsSubstring("beta"));
}

TEST_CASE_METHOD(ExploreFixture, "exploring finds a rule that edits a shared value") {
  rules.Add("abs-in-place", Op(onnx::kAbs, Op(onnx::kNeg, x).As(inner)), [](Match& m) {
    m.node(inner).ReplaceWith({m[x]});
    return Replacement::InPlace();
  });
  RequireFault(R"((%x: f32[3]) {
    %n = Neg(%x)
    %y = Abs(%n)
    return %y })");
}

TEST_CASE_METHOD(ExploreFixture, "exploring finds a rule that is wrong at another opset") {
  rules
      .Add("sum-of-one", Op(onnx::kSum, x),
           [](Match& m) -> Replacement {
             if (m[x]->type().num_elements().lower_bound() < 1) return nullptr;
             return m.Emit(onnx::kReduceSum, {m[x]}, {{"noop_with_empty_axes", 1}});
           })
      .Inexact();
  RequireFault("(%x: f32[3]) {\n%y = Sum(%x)\nreturn %y }", Finding::Kind::kInvalidResult);
}

TEST_CASE_METHOD(ExploreFixture, "exploring finds a rule that is wrong in a block") {
  rules.Add("hoisted", Op(onnx::kNeg, Op(onnx::kNeg, x)),
            [](Match& m) { return Builder::AtEnd(m.graph()).Emit(onnx::kIdentity, {m[x]}); });
  const Finding finding = RequireFault(R"((%x: f32[3]) {
    %n = Neg(%x)
    %y = Neg(%n)
    return %y })",
                                       Finding::Kind::kInvalidResult);
  CHECK_THAT(finding.test_case, ContainsSubstring("yield"));
}

TEST_CASE_METHOD(ExploreFixture, "exploring finds a rule that is wrong for an empty tensor") {
  rules.Add("any-element", Op(onnx::kGreater, Op(onnx::kSize, x), Const(c)),
            [](Match& m) -> Replacement {
              if (m.tensor(c).rank() > 0 || !IsAll(m.tensor(c), 0)) return nullptr;
              return m.Constant(Tensor::Scalar(true));
            });
  RequireFault(R"((%x: f32[2,3]) {
    %s = Size(%x)
    %c = Constant() {value = i64[]{0}}
    %y = Greater(%s, %c)
    return %y })");
}

TEST_CASE_METHOD(ExploreFixture, "exploring holds a rule to every bit, unless it is inexact") {
  Rule& rule = rules.Add("reciprocal", Op(onnx::kDiv, x, Const(c)), [](Match& m) -> Replacement {
    const Tensor& divisor = m.tensor(c);
    if (divisor.element_type() != ElementType::kFloat32 || divisor.rank() > 0) return nullptr;
    const float value = divisor.data<float>()[0];
    if (!(value >= 1 && value <= 100)) return nullptr;
    return m.Emit(onnx::kMul, {m[x], m.Constant(Tensor::Scalar(1 / value))});
  });
  constexpr std::string_view kHalf = R"((%x: f32[8]) {
    %c = Constant() {value = f32[]{2}}
    %y = Div(%x, %c)
    return %y })";
  const Finding finding = RequireFault(kHalf);
  CHECK_THAT(finding.description, ContainsSubstring("Inexact()"));
  CHECK(Explore(context, ReadPassTests(finding.test_case, "t.tir").value(), runtime(),
                {.variants = 0, .tolerance = Tolerance()})
            .value()
            .findings.empty());
  rule.Inexact(Deviation::kLastBits);
  CHECK(ExploreText(finding.test_case, 100).value().findings.empty());
}

TEST_CASE_METHOD(ExploreFixture, "exploring passes a sound rule, alike for one seed") {
  rules.Add("neg-neg", Op(onnx::kNeg, Op(onnx::kNeg, x)), [](Match& m) { return m[x]; });
  const std::string text = CaseOf("(%x: f32[n,3]) {\n%a = Neg(%x)\n%y = Neg(%a)\nreturn %y }") +
                           CaseOf("(%x: f32[3]) {\n%y = Neg(%x)\nreturn %y }");
  const Exploration result = ExploreText(text, 150).value();
  CHECK(result.findings.empty());
  CHECK(result.cases == 1);
  CHECK(result.variants == 150);
  CHECK(result.compared > 30);
  CHECK(result.fired.at("neg-neg") == result.compared);
  CHECK(Summarize(ExploreText(text, 150).value()) == Summarize(result));
}

TEST_CASE_METHOD(ExploreFixture, "exploring does not blame a rule for the runtime's own ways") {
  const Exploration result = ExploreText(R"(passes: simplify
=== its Where loses the sign of a zero
graph opsets {"" = 17} (%x: f32[8], %k: bool[8], %c: bool[]) {
  %y = If(%c) then_branch () {
    %w = Where(%k, %x, %x)
    yield %w
  } else_branch () {
    %n = Neg(%x)
    yield %n
  }
  return %y
}
=== its Concat takes an empty operand that does not fit
graph opsets {"" = 17} (%a: f32[1,?], %b: f32[1,?]) {
  %t = Concat(%a, %b) {axis = 0}
  %y = Concat(%t, %t) {axis = 0}
  return %y
})",
                                         0)
                                 .value();
  CHECK(result.compared == 2);
  CHECK(result.findings.empty());
}

TEST_CASE_METHOD(ExploreFixture, "exploring blames an executor that is wrong on one node") {
  const Kernel wrong = [](const Node&, std::span<const Attribute>) {
    return std::vector<Attribute>{Tensor::Scalar(100.0F)};
  };
  const auto executor = MakeKernelExecutor({{"Identity", wrong}});
  const auto explore = [&](std::string_view nodes) {
    return ExploreText(CaseOf(absl::StrCat("(%x: f32[]) {\n", nodes, "\nreturn %y }")), 0,
                       *executor)
        .value();
  };
  rules.Add("no-copy", Op(onnx::kIdentity, x), [](Match& m) { return m[x]; });
  const Exploration excused = explore("%y = Identity(%x)");
  CHECK(excused.findings.empty());
  CHECK_THAT(Summarize(excused),
             ContainsSubstring("executor's Identity contradicts Tenon's kernel"));

  // The kernel may have made the result that it would vouch for.
  CHECK_THAT(
      explore("%c = Constant() {value = f32[]{1}}\n%y = Identity(%c)").findings.at(0).description,
      ContainsSubstring("they or the executor err"));

  // A wrong rule beside it is still found.
  rules.Add("no-neg", Op(onnx::kNeg, x), [](Match& m) { return m[x]; });
  CHECK(explore("%a = Identity(%x)\n%y = Neg(%a)").findings.size() == 1);

  // So is one that brings in the operator.
  rules = {};
  rules.Add("copy", Op(onnx::kSum, x), [](Match& m) { return m.Emit(onnx::kIdentity, {m[x]}); });
  CHECK(explore("%y = Sum(%x)").findings.size() == 1);
}

TEST_CASE_METHOD(ExploreFixture, "exploring reports a crash of a rule as a case") {
  rules.Add("neg-neg", Op(onnx::kNeg, Op(onnx::kNeg, x)), [](Match& m) {
    if (m[x]->type().element_type() == ElementType::kFloat64) std::abort();
    return m[x];
  });
  const std::string text = CaseOf("(%x: f32[3]) {\n%a = Neg(%x)\n%y = Neg(%a)\nreturn %y }");
  const Finding finding = ExploreText(text, 3000).value().findings.at(0);
  CHECK(finding.kind == Finding::Kind::kCrash);
  CHECK_THAT(finding.test_case, ContainsSubstring("=== mine: a crash") && ContainsSubstring("f64"));
}

TEST_CASE_METHOD(ExploreFixture, "exploring lets a lowering round, and differ where all may") {
  const Exploration result = ExploreText(R"(=== a definition rounds otherwise
passes: legalize{legal=[Add,Div,Erf,Mul,Sum]}
graph opsets {"" = 20} (%x: f32[8]) {
  %y = Gelu(%x)
  return %y
}
=== no runtime promises where a NaN is
passes: convert-opset{to=11}
graph opsets {"" = 13} (%x: f32[4,4]) {
  %y = ArgMax(%x) {select_last_index = 1}
  return %y
}
=== an output whose element type stays unknown
passes: peephole
graph opsets {"" = 17, "com.microsoft" = 1} (%x: f32[2]) {
  %a = com.microsoft::SampleOp(%x)
  %b = Identity(%a)
  %y = Neg(%b)
  return %y
})",
                                         0)
                                 .value();
  CHECK(result.compared == 3);
  CHECK(result.findings.empty());
  CHECK_THAT(Summarize(result), ContainsSubstring("ArgMax has no one right result"));
}

TEST_CASE_METHOD(ExploreFixture, "exploring runs a dialect through its executor") {
  static constexpr OpName kScale("acme::Scale");
  OpDef def = {.inputs = {1, 1}, .outputs = {1, 1}};
  def.infer = [](const Node&, Inference& inference) { inference.SetOutput(0, inference.input(0)); };
  context.registry().AddOperator(kScale, def);
  const Kernel scale =
      [](const Node& node,
         std::span<const Attribute> inputs) -> absl::StatusOr<std::vector<Attribute>> {
    const Tensor& input = inputs[0].AsTensor();
    if (!IsFloat(input.element_type())) return absl::InvalidArgumentError("it takes floats");
    std::vector<double> values = input.ToDoubles();
    for (double& value : values) value *= static_cast<double>(node.IntOr("by", 1));
    return std::vector<Attribute>{Tensor::FromDoubles(input.element_type(), input.shape(), values)};
  };
  const auto executor = MakeKernelExecutor({{"acme::Scale", scale}});
  rules.Add("scale-by-one", Op(kScale, x),
            [](Match& m) { return std::abs(m.root().IntOr("by", 1)) == 1 ? m[x] : nullptr; });
  const Finding finding = RequireFault("(%x: f32[3]) {\n%y = acme::Scale(%x) {by = 1}\nreturn %y }",
                                       Finding::Kind::kWrongResult, *executor);
  CHECK_THAT(finding.test_case, ContainsSubstring("by = -1"));

  rules = {};
  rules.Add("to-unknown", Op(kScale, x), [](Match& m) { return m.Emit("acme::Other", {m[x]}); });
  CHECK(ExploreText(finding.test_case, 0, *executor).value().findings.at(0).kind ==
        Finding::Kind::kDoesNotRun);
}

TEST_CASE_METHOD(ExploreFixture, "exploring finds a wrong rule of conversion") {
  context.registry().rules("opsets").Add("softmax-last-axis", Op(onnx::kSoftmax, x), [](Match& m) {
    return m.Emit(onnx::kSoftmax, {m[x]}, {{"axis", m.root().IntOr("axis", -1)}});
  });
  constexpr std::string_view kText = R"(=== the last axis
passes: convert-opset{to=12}
graph opsets {"" = 13} (%x: f32[2,3]) {
  %y = Softmax(%x)
  return %y
})";
  const Exploration as_written = ExploreText(kText, 0).value();
  CHECK(as_written.findings.empty());
  CHECK_THAT(ToString(ExploreText(kText, 3000).value().findings.at(0)),
             ContainsSubstring("softmax-last-axis: a wrong result"));
}

TEST_CASE_METHOD(ExploreFixture, "exploring gives no constant the size of a huge input") {
  rules.Add("neg-neg", Op(onnx::kNeg, Op(onnx::kNeg, x)), [](Match& m) { return m[x]; });
  const std::string text = CaseOf(R"((%x: f32[1000000000000]) {
    %c = Constant() {value = f32[1]{1}}
    %a = Neg(%c)
    %b = Neg(%a)
    %y = Add(%x, %b)
    return %y })");
  const Exploration found = ExploreText(text, 200).value();
  CHECK(found.findings.empty());
}

TEST_CASE_METHOD(ExploreFixture, "exploring says why it cannot start") {
  const auto executor = MakeKernelExecutor({});
  const auto error = [&](std::string_view text, int64_t variants = 1) {
    return std::string(ExploreText(text, variants, *executor).status().message());
  };
  const std::string text = CaseOf("(%x: f32[3]) {\n%y = acme::Copy(%x)\nreturn %y }");
  CHECK_THAT(error(text), ContainsSubstring("no case was found in which a rule or pass fires"));
  rules.Add("copy", Op("acme::Copy", x), [](Match& m) { return m[x]; });
  CHECK_THAT(error(text), ContainsSubstring("t.tir:1: not explored: a case: no kernel runs"));
  CHECK_THAT(error(text, -1), ContainsSubstring("cannot be negative"));
  CHECK_THAT(error("=== a\ngraph () { return }"), ContainsSubstring("t.tir:1: the case has no"));
  CHECK_THAT(error("=== a\npasses: mine\ngraph ("), ContainsSubstring("t.tir:1: t.tir:"));
  CHECK(absl::IsOutOfRange(Explore(context, {}, *executor, {.seconds = {}}).status()));
  context.registry().AddPass("ports", "", [](Graph&) {}).ChangesInterface();
  CHECK_THAT(error("=== a\npasses: ports\ngraph (%x: f32[1]) { return %x }"),
             ContainsSubstring("a pass changes its inputs or outputs"));
}

}  // namespace
}  // namespace tenon::debug
