// The code of the manual that no example has.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <iostream>

#include "tenon/debug/scratch_folder.h"
#include "tenon/onnx/evaluate.h"
#include "tenon/onnx/ops.h"
#include "tenon/pass/census.h"
#include "tenon/passes/legalize.h"
#include "tenon/passes/liveness.h"
#include "tenon/testing/pass_test.h"
#include "tenon/torch/reader.h"
#include "tenon/torch/safetensors.h"
#include "tenon/torch/torch.h"
#include "tests/debug/fixture.h"

namespace tenon {
namespace {

using Catch::Matchers::ContainsSubstring;
using debug::Fixture;

constexpr Var x{"x"}, c{"c"};

absl::Status Optimize(const std::string& in, const std::string& out) {
  Context context;
  onnx::Register(context.registry());
  absl::StatusOr<std::unique_ptr<Module>> module = onnx::Load(context, in);
  if (!module.ok()) return module.status();
  const RunResult result = RunPasses(**module, "default");
  for (const Diagnostic& diagnostic : result.diagnostics) std::cerr << Format(diagnostic);
  return result.ok() ? onnx::Save(**module, out) : result.status();
}

TEST_CASE_METHOD(Fixture, "The manual's function optimizes a file") {
  const debug::ScratchFolder folder;
  const std::string in = "examples/models/encoder.onnxtxt";
  const std::string out = folder.Path("out.onnx");
  REQUIRE(Optimize(in, out) == absl::OkStatus());
  CHECK(TakeCensus(*onnx::Load(context, out).value()).operators <
        TakeCensus(*onnx::Load(context, in).value()).operators);
}

TEST_CASE_METHOD(Fixture, "Writing to memory gives the warnings of writing a file") {
  const auto module =
      Read(R"(graph opsets {"" = 17} (%x: f32[2]) { %y = Neg(%x) @{onnx.doc = "d"} return %y })");
  std::vector<Diagnostic> warnings;
  REQUIRE(onnx::Serialize(*module, FileFormat::kOnnxText, &warnings).ok());
  CHECK(warnings.at(0).code == "text-drops-metadata");
}

// x - c -> x + (-c), for a device that cannot subtract.
Replacement AddNegated(Match& m) {
  const std::optional<Tensor> negated = onnx::Evaluate(onnx::kNeg, {m.tensor(c)});
  if (!negated) return nullptr;
  return m.Emit(onnx::kAdd, {m[x], m.Constant(*negated)});
}

absl::Status AvoidSub(Graph& graph, PassContext& context) {
  RuleSet rules;
  rules.Add("add-negated", Op(onnx::kSub, x, Const(c)), AddNegated);
  return Rewrite(graph, context, rules);
}

TEST_CASE_METHOD(Fixture, "The manual's rule computes a constant") {
  context.registry().AddPass("avoid-sub", "", AvoidSub);
  const auto subtract = [&](const std::string& type) {
    const auto module = Read(R"(graph opsets {"" = 17} (%x: )" + type + ") { %c = Constant() " +
                             "{value = " + type + "{1, 2}}\n %y = Sub(%x, %c)\n return %y }");
    REQUIRE(RunPasses(*module, "avoid-sub").ok());
    return Print(*module);
  };
  CHECK_THAT(subtract("f32[2]"), ContainsSubstring("Add") && ContainsSubstring("{-1, -2}"));
}

TEST_CASE_METHOD(Fixture, "The manual's conversion computes in float32") {
  context.registry().AddPass("narrow", "", [](Graph& graph, PassContext& pass) {
    Target target;
    target.is_legal = [](const Node& node) {
      return node.Is(onnx::kCast) || node.output().type().element_type() != ElementType::kFloat64;
    };
    TypeConversion narrow;
    narrow.convert = [](Type type) -> std::optional<Type> {
      if (type.element_type() != ElementType::kFloat64) return std::nullopt;
      return type.WithElementType(ElementType::kFloat32);
    };
    narrow.cast = [](Builder& builder, Value& value, Type to) -> Value* {
      return builder.Emit(onnx::kCast, {value}, {{"to", static_cast<int>(to.element_type())}});
    };
    target.conversions.push_back(narrow);
    return Legalize(graph, pass, target);
  });
  const auto module =
      Read("graph opsets {\"\" = 17} (%x: f64[2]) { %a = Exp(%x)\n %y = Neg(%a)\n return %y }");
  REQUIRE(RunPasses(*module, "narrow").status() == absl::OkStatus());
  CHECK(TakeCensus(*module).by_name.at("Cast") == 2);
  CHECK_THAT(Print(*module), ContainsSubstring("f32[2] = Exp"));
}

// Puts the last node but one first.
void Reschedule(Graph& graph) { graph.last()->previous()->MoveBefore(*graph.first()); }

TEST_CASE_METHOD(Fixture, "The manual's trial is undone, as it does not pay") {
  const auto module = Read(R"(graph opsets {"" = 17} (%x: f32[2]) {
    %a = Exp(%x)
    %b = Neg(%x)
    %y = Add(%a, %b)
    return %y
  })");
  Graph& graph = module->main();
  const int64_t before = graph.Analysis<Liveness>()->peak_bytes();
  Savepoint trial(graph.module());
  Reschedule(graph);
  if (graph.Analysis<Liveness>()->peak_bytes() >= before) trial.Rollback();
  CHECK(graph.first()->Is(onnx::kExp));
}

absl::StatusOr<std::vector<Attribute>> RunCopy(const Node&, std::span<const Attribute> inputs) {
  return std::vector{inputs[0]};
}

TEST_CASE_METHOD(Fixture, "The manual's executor checks a model with an unknown operator") {
  runtime();
  const auto module = Read(R"(graph opsets {"" = 17, acme = 1} (%x: f32[2]) {
    %a: f32[2] = acme::Copy(%x)
    %b = Identity(%a)
    %y = Exp(%b)
    return %y
  })");
  const Pipeline pipeline = ParsePipeline("default", context.registry()).value();
  const auto runtime = debug::LoadOnnxRuntime().value();
  const auto executor = debug::MakeKernelExecutor({{"acme::Copy", RunCopy}}, runtime.get());
  const debug::CheckedRun result = debug::RunPassesChecked(*module, pipeline, *executor);
  CHECK(result.check.verdict == debug::Verdict::kSame);
}

TEST_CASE("The manual's test runs a folder of pass tests") {
  Context context;
  onnx::Register(context.registry());
  REQUIRE(RunPassTestFiles(context, {"tests/tir/passes"}) == absl::OkStatus());
  CHECK(
      absl::IsNotFound(RunPassTestFiles(context, {"tests/tir/passes"}, {.only = "no such case"})));

  const debug::ScratchFolder folder;
  const std::string file = folder.Path("wrong.tir");
  REQUIRE(WriteFile(file, "passes: dce\n=== a\ngraph () { return }\n---\nwrong\n").ok());
  const absl::Status failed = RunPassTestFiles(context, {file});
  CHECK(absl::IsAborted(failed));
  CHECK_THAT(std::string(failed.message()), ContainsSubstring("wrong.tir:2: FAILED: a"));
  CHECK(RunPassTestFiles(context, {file}, {.update = true}).ok());
  CHECK(RunPassTestFiles(context, {file}).ok());
}

TEST_CASE_METHOD(Fixture, "A host lends the weights of a TorchScript graph") {
  torch::Register(context.registry());
  const auto module = torch::Read(context, R"(graph(%self : __torch__.Net, %x : Float(2)):
  %w : Tensor = prim::GetAttr[name="w"](%self)
  %y : Float(2) = aten::mul(%x, %w)
  return (%y)
)")
                          .value();
  const std::string header = R"({"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})";
  const std::string bytes = static_cast<char>(header.size()) + std::string(7, '\0') + header +
                            std::string("\0\0\x40\x40", 4);
  torch::Weights weights = torch::ReadSafetensors(InputFile::FromBytes(bytes, "w")).value();
  RunOptions options;
  options.Lend(weights);
  REQUIRE(RunPasses(*module, "torch,default", options).status() == absl::OkStatus());
  CHECK_THAT(Print(*module), ContainsSubstring("Mul") && ContainsSubstring("f32[1]{3}"));
}

}  // namespace
}  // namespace tenon
