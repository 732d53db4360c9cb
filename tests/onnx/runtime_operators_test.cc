#include "tenon/onnx/runtime_operators.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tenon/ir/builder.h"
#include "tenon/onnx/declarations.h"
#include "tenon/onnx/operators.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/pass/registry.h"
#include "tenon/text/text.h"

namespace tenon::onnx {
namespace {

TEST_CASE("A user's definition of an operator of the runtime wins") {
  constexpr OpName kAdded("com.microsoft::Gelu");
  constexpr OpName kResolved("com.microsoft::QuickGelu");
  Context context;
  context.registry().AddOperatorResolver([&](const OpName& name, int64_t /*version*/) {
    return name == kResolved ? std::optional(OpDef{.commutative = true}) : std::nullopt;
  });
  RegisterDialect(context.registry());
  context.registry().AddOperator(kAdded, {.commutative = true});
  for (const OpName& name : {kAdded, kResolved}) {
    CHECK(context.GetOperator(name, 1).def.commutative);
    CHECK_FALSE(IsRuntimeOperator(context.GetOperator(name, 1)));
  }
  CHECK(IsRuntimeOperator(context.GetOperator("com.microsoft::FastGelu", 1)));
}

TEST_CASE("A pass is blamed for a LayerNormalization that only the runtime has") {
  Context context;
  RegisterDialect(context.registry());
  context.registry().AddPass("normalize", "", [](Graph& graph) {
    Builder::AtEnd(graph).Create("LayerNormalization", {graph.argument(), graph.argument()});
  });
  const auto module =
      Parse(context, "tir 1\ngraph opsets {\"\" = 13} (%x: f32[4]) {\n  return %x\n}").value();
  const RunResult run = RunPasses(*module, "normalize");
  CHECK(run.outcome == RunOutcome::kPassFailed);
  CHECK_THAT(std::string(run.status().message()),
             Catch::Matchers::ContainsSubstring("it needs opset 17"));
}

TEST_CASE("A file of declarations with an error defines nothing") {
  Context context;
  RegisterDialect(context.registry());
  context.registry().AddOperator("mine::Taken", {});
  const auto declare = [&](const std::string& text) {
    return DeclareOperators(context, *InputFile::FromBytes(text, "ops"));
  };
  const std::string good = "pure mine::Op(%x) -> %x\n";
  CHECK(std::string(declare(good + "mine::Taken() -> ?").message()).starts_with("ops:2:1: "));
  CHECK_FALSE(context.registry().FindOperator("mine::Op", 1));
  CHECK(DeclarationFiles(context).empty());

  CHECK(declare(good).ok());
  CHECK(context.GetOperator("mine::Op", 1).def.effects == Effects::kNone);
  CHECK(DeclarationFiles(context) == std::vector<std::string>{"ops"});
}

}  // namespace
}  // namespace tenon::onnx
