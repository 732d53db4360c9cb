#include <absl/strings/str_cat.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cmath>
#include <set>

#include "tenon/debug/diff.h"
#include "tenon/debug/reduce.h"
#include "tenon/pass/census.h"
#include "tenon/verify/verifier.h"
#include "tests/debug/fixture.h"

namespace tenon::debug {
namespace {

using Catch::Matchers::ContainsSubstring;

std::string OnX(std::string_view body) {
  return absl::StrCat("graph opsets {\"\" = 17, acme = 1} (%x: f32[n,4]) {\n", body,
                      "\nreturn %y }");
}

TEST_CASE("comparing follows the element type and the scale") {
  const auto floats = [](const std::vector<float>& values) { return Tensor::Vector(values); };
  CHECK_FALSE(Compare(floats({100, 0}), floats({100.05F, 0.005F})).differs());
  CHECK(Compare(floats({1e-9F, 0}), floats({2e-9F, 0})).differs());
  CHECK(Compare(floats({1, 2}), floats({1, 2.5})).description ==
        "at [1], 2 became 2.5\n  1 of 2 elements differs, with absolute error up to 0.5 and "
        "relative error up to 0.25");
  CHECK_FALSE(Compare(floats({2}), floats({2.5}), {.relative = 0.3}).differs());
  CHECK(Compare(floats({1}), floats({NAN})).differs());
  CHECK(Compare(floats({INFINITY}), floats({-INFINITY})).differs());
  CHECK(Compare(floats({NAN, 1}), floats({NAN, 1})).nan_on_both_sides == 1);
  CHECK(Compare(floats({1}), floats({1, 1})).description == "f32[1] became f32[2]");
  CHECK(Compare(Tensor::Scalar(INT64_MAX), Tensor::Scalar(INT64_MAX - 1)).differs());
  const auto half = [](double value) {
    return Tensor::FromDoubles(ElementType::kFloat16, {}, {&value, 1});
  };
  CHECK_FALSE(Compare(half(1), half(1.004)).differs());
}

TEST_CASE_METHOD(Fixture, "made-up inputs fit the model, and follow the seed") {
  const auto module = Read(R"(graph opsets {"" = 17} (%ids: i64[a,b], %mask: i64[c,d]) {
    %table = Constant() {value = f32[5]{1, 2, 3, 4, 5}}
    %flat = Flatten(%ids)
    %rows = Gather(%table, %flat)
    %both = Mul(%ids, %mask)
    return %rows, %both
  })");
  const auto program = runtime().Load(*module).value();
  const std::vector<Sample> samples = MakeSamples(module->main(), *program).value();
  std::set<Shape> shapes;
  std::set<int64_t> ids;
  std::set<int64_t> mask;
  for (const Sample& sample : samples) {
    shapes.insert(sample.inputs.at("ids").AsTensor().shape());
    for (const int64_t id : sample.inputs.at("ids").AsTensor().ToInts()) ids.insert(id);
    for (const int64_t bit : sample.inputs.at("mask").AsTensor().ToInts()) mask.insert(bit);
  }
  CHECK(shapes.size() == 3);
  CHECK(ids == std::set<int64_t>{0, 1, 2, 3, 4});
  CHECK(mask == std::set<int64_t>{0, 1});
  CHECK(MakeSamples(module->main(), *program)->at(0).inputs == samples[0].inputs);
  CHECK(MakeSamples(module->main(), *program, {.seed = 1})->at(0).inputs != samples[0].inputs);
}

TEST_CASE_METHOD(Fixture, "what proves nothing is neither a pass nor an alarm") {
  const auto why = [&](std::string_view before, std::string_view after) {
    const CheckResult result = CompareModels(*Read(OnX(before)), *Read(OnX(after)), runtime());
    CHECK(result.verdict == Verdict::kNotChecked);
    return result.summary;
  };
  constexpr std::string_view kNan = "%n = Neg(%x)\n%y = Sqrt(%n)";
  CHECK_THAT(why(kNan, kNan), ContainsSubstring("NaN on both sides"));
  constexpr std::string_view kRandom = "%r = RandomUniformLike(%x)\n%y = Add(%r, %x)";
  CHECK_THAT(why(kRandom, kRandom), ContainsSubstring("random operator RandomUniformLike"));
  CHECK_THAT(why("%y = acme::Magic(%x)", "%y = Neg(%x)"),
             ContainsSubstring("original model cannot"));
  CHECK_THAT(why("%y = Neg(%x)", "%y = acme::Magic(%x)"),
             ContainsSubstring("changed model cannot"));
  const auto chaotic = [](std::string_view scale) {
    return absl::StrCat("%k = Constant() {value = f32[]{", scale,
                        "}}\n%m = Mul(%x, %k)\n%y = Sin(%m)");
  };
  CHECK_THAT(why(chaotic("1000000"), chaotic("1000000.1")),
             ContainsSubstring("rounding-sized noise"));
}

TEST_CASE_METHOD(Fixture, "a faulty rule in no registered group is skipped without its pass") {
  context.registry().AddPass("own", "", [](Graph& graph, PassContext& pass) {
    static constexpr Var x{"x"};
    RuleSet rules;
    rules.Add("wrong", Op("Neg", x), [](Match& m) { return m[x]; });
    rules.Add("right", Op("Identity", x), [](Match& m) { return m[x]; });
    return Rewrite(graph, pass, rules);
  });
  const auto module = Read(OnX("%a = Identity(%x)\n%b = Neg(%a)\n%y = Exp(%b)"));
  const CheckedRun result = Check(*module, "own", {.on_failure = OnFailure::kSkip});
  CHECK(result.check.verdict == Verdict::kSame);
  CHECK(result.run.diagnostics.at(0).notes.back() ==
        "the rule 'own/wrong' is undone, and skipped from here on");
  CHECK(module->main().first()->Is("Neg"));
}

TEST_CASE_METHOD(Fixture, "a hand-written pass is traced to its faulty edit, and undone") {
  int line = 0;
  context.registry().AddPass("by-hand", "", [&](Graph& graph) {
    for (Node& node : graph.Walk()) {
      if (node.Is("Identity")) {
        node.ReplaceWith({node.input()});
      } else if (node.Is("Softmax")) {
        line = __LINE__ + 1;
        node.SetAttribute("axis", 0);
      }
    }
  });
  const auto module =
      Read(OnX("%a = Identity(%x)\n%b = Neg(%a)\n%c = Softmax(%b) loc(\"soft\")\n"
               "%d = Identity(%c)\n%y = Exp(%d)"));
  const std::string before = Print(*module);
  const CheckedRun result = Check(*module, "dce,by-hand,cse");
  const Diagnostic& error = result.run.diagnostics.at(0);
  CHECK(error.title == "pass 'by-hand' (2 of 3) changed the results");
  CHECK(error.cpp_line == line);
  CHECK(error.location == "node 'soft'");
  CHECK_THAT(error.message, ContainsSubstring("the first value that differs is %c"));
  CHECK(Print(*module) == before);
}

// Stands for a runtime that reads the file differently from Tenon.
struct Disagreeing : Executor {
  absl::StatusOr<std::unique_ptr<Program>> Load(const Module& module) override {
    return Fixture::runtime().Load(module);
  }
  absl::StatusOr<std::unique_ptr<Program>> LoadFile(const std::string&) override {
    return Load(*file);
  }
  std::unique_ptr<Module> file;
};

TEST_CASE_METHOD(Fixture, "no pass is blamed for import or export") {
  Disagreeing executor;
  executor.file = Read(OnX("%y = Exp(%x)"));
  const auto module = Read(OnX("%a = Neg(%x)\n%y = Neg(%x)"));
  const CheckedRun result =
      RunPassesChecked(*module, ParsePipeline("dce", context.registry()).value(), executor, {},
                       {.source_file = "model.onnx"});
  CHECK(result.run.outcome == RunOutcome::kPassFailed);
  CHECK(result.run.diagnostics.at(0).pass.empty());
  CHECK_THAT(result.run.diagnostics.at(0).title, ContainsSubstring("reading and writing"));
}

TEST_CASE_METHOD(Fixture, "a user's kernels run the operators that the runtime lacks") {
  const Kernel twice = [](const Node&, std::span<const Attribute> inputs) {
    const Tensor& x = inputs[0].AsTensor();
    std::vector<double> values = x.ToDoubles();
    for (double& value : values) value *= 2;
    return std::vector<Attribute>{Tensor::FromDoubles(x.element_type(), x.shape(), values)};
  };
  const auto custom = Read(OnX("%t: f32[n,4] = acme::Twice(%x)\n%y = Exp(%t)"));
  const auto right = Read(OnX("%t = Add(%x, %x)\n%y = Exp(%t)"));
  const auto wrong = Read(OnX("%t = Mul(%x, %x)\n%y = Exp(%t)"));
  for (Executor* others : {&runtime(), static_cast<Executor*>(nullptr)}) {
    const auto executor = MakeKernelExecutor({{"acme::Twice", twice}}, others);
    CHECK(CompareModels(*custom, *right, *executor).verdict == Verdict::kSame);
    CHECK(CompareModels(*custom, *wrong, *executor).verdict == Verdict::kDifferent);
  }
}

TEST_CASE_METHOD(Fixture, "a difference that a later value cancels is not the first") {
  const auto a = Read(OnX("%p = Exp(%x)\n%q = Log(%p)\n%r = Sin(%q)\n%y = Neg(%r)"));
  const auto b = Read(OnX("%p = Neg(%x)\n%q = Neg(%p)\n%renamed = Cos(%q)\n%y = Neg(%renamed)"));
  const auto first =
      FindFirstDifference(*a, *b, runtime(), CompareModels(*a, *b, runtime()).inputs);
  CHECK(first.value().value().in_a->name() == "r");
  CHECK(first.value().value().in_b->name() == "renamed");
}

TEST_CASE_METHOD(Fixture, "a changed weight is named") {
  const auto a = Read(OnX("%y = Constant() {value = f32[99]{1, ...}}"));
  const auto b = Read(OnX("%y = Constant() {value = f32[99]{1, 2, ...}}"));
  CHECK(DiffOperators(*a, *b) == std::vector<std::string>{"the constant %y has other data"});
  CHECK(DiffOperators(*a, *a).empty());
}

TEST_CASE_METHOD(Fixture, "reducing starts at a suspect") {
  std::string body = "%0 = Neg(%x)\n";
  for (int i = 1; i < 200; ++i)
    absl::StrAppend(&body, "%", i, i == 90 ? " = Erf(%" : " = Neg(%", i - 1, ")\n");
  std::vector<int64_t> sizes;
  const auto has_erf = [&](const Module& candidate) {
    sizes.push_back(TakeCensus(candidate).operators);
    return TakeCensus(candidate).by_name.contains("Erf");
  };
  const auto reduced = Reduce(*Read(OnX(body + "%y = Neg(%199)")), has_erf,
                              {.is_suspect = [](const Node& node) { return node.Is("Erf"); }});
  CHECK(sizes.at(1) == 9);
  CHECK(TakeCensus(*reduced.value()).operators == 1);
}

constexpr std::string_view kNested = R"(graph opsets {"" = 17} (%x: f32[n,64], %c: bool[]) {
  %w = Constant() {value = f32[64,64]{0.01, 0.02, ...}}
  %trips = Constant() {value = i64[]{3}}
  %a = Relu(%x)
  %shape = Shape(%a)
  %h = MatMul(%a, %w)
  %r = Reshape(%h, %shape)
  %last, %other = Loop(%trips, _, %r, %a) body (%i: i64[], %go: bool[], %v, %u) {
    %n = Neg(%v)
    %e = If(%c) then_branch () {
      %s = Sin(%n)
      %t = Erf(%s)
      yield %t
    } else_branch () {
      %k = Cos(%n)
      yield %k
    }
    %next = Exp(%u)
    yield %go, %e, %next
  }
  %y = Add(%last, %other)
  return %y, %shape
})";

TEST_CASE_METHOD(Fixture, "reducing reaches into blocks, and every candidate is valid") {
  const auto module = Read(kNested);
  const auto keep = [&](const std::set<std::string>& wanted) {
    const auto has_all = [&](const Module& candidate) {
      INFO(Print(candidate));
      CHECK(Verify(candidate).empty());
      CHECK(runtime().Load(candidate).status() == absl::OkStatus());
      const Census census = TakeCensus(candidate);
      return std::ranges::all_of(wanted,
                                 [&](const auto& op) { return census.by_name.contains(op); });
    };
    return TakeCensus(*Reduce(*module, has_all, {.executor = &runtime()}).value());
  };
  CHECK(keep({"Erf"}).operators == 1);
  CHECK(keep({"Loop", "Cos"}).operators == 2);
  const Census product = keep({"MatMul"});
  CHECK(product.operators == 1);
  CHECK(product.weight_bytes == 16);
  CHECK_FALSE(Reduce(*module, [](const Module&) { return false; }).ok());
}

TEST_CASE_METHOD(Fixture, "a cut edge keeps the value that it had in the whole model") {
  const auto module = Read(kNested);
  const auto reshapes = [&](const Module& candidate) {
    return TakeCensus(candidate).by_name.contains("Reshape");
  };
  const auto reduced = Reduce(*module, reshapes, {.executor = &runtime()}).value();
  const Node& reshape = *reduced->main().last();
  REQUIRE(reshape.input(1).constant_tensor() != nullptr);
  CHECK(reshape.input(1).constant_tensor()->ToInts() == reshape.input(0).type().static_shape());
}

}  // namespace
}  // namespace tenon::debug
