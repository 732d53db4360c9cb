// The dialect of docs/extend/dialect.md.

#include <absl/strings/numbers.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tenon/core.h"
#include "tenon/onnx/onnx.h"
#include "tenon/onnx/ops.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/text/text.h"

// As a user would write it: `onnx::` must not be ambiguous after this.
using namespace tenon;

namespace {

using Catch::Matchers::ContainsSubstring;

// (x) -> x followed by x again, along the first axis
constexpr OpName kTwice("acme::Twice");

void VerifyTwice(const Node& node, Checker& checker) {
  const ElementType type = node.input().type().element_type();
  if (type != ElementType::kFloat32 && type != ElementType::kUnknown) {
    checker.Fail("acme::Twice takes float32").About(node.input());
  }
}

void InferTwice(const Node&, Inference& inference) {
  const Type x = inference.input(0);
  if (!x.has_rank()) return inference.SetOutput(0, x);
  if (x.rank() == 0) {
    inference.Fail("acme::Twice needs an axis");
    return;
  }
  std::vector<Dim> dims(x.dims().begin(), x.dims().end());
  dims[0] = 2 * dims[0];
  inference.SetOutput(0, x.WithDims(dims));
}

void FoldTwice(const Node&, Folding& folding) {
  const Tensor& x = folding.input(0).AsTensor();
  if (!folding.Spend(2 * std::ssize(x.bytes()), 2 * x.size())) return;
  Shape shape = x.shape();
  shape[0] *= 2;
  const auto fill = [&](std::span<float> out) {
    std::ranges::copy(x.data<float>(), out.begin());
    std::ranges::copy(x.data<float>(), out.begin() + x.size());
  };
  folding.SetOutput(0, Tensor::Build<float>(shape, fill));
}

std::optional<std::vector<Value*>> ExpandTwice(const Node& node, Builder& builder) {
  Value* both = builder.Emit(onnx::kConcat, {node.input(), node.input()}, {{"axis", 0}});
  return std::vector{both};
}

// (count, carried...) -> carried..., after `count` runs of its block
constexpr OpName kRepeat("acme::Repeat");

struct Tiling {
  int64_t width = 0;
};

constexpr CustomKind<Tiling> kTiling{
    .name = "acme.tiling",
    .print = [](const Tiling& tiling) { return std::to_string(tiling.width); },
    .parse = [](std::string_view text) -> std::optional<Tiling> {
      Tiling tiling;
      if (!absl::SimpleAtoi(text, &tiling.width)) return std::nullopt;
      return tiling;
    }};

constexpr Annotation<int64_t> kCore{"acme.core"};

void RegisterAcme(Registry& registry) {
  OpDef twice{.inputs = {1, 1}, .outputs = {1, 1}};
  twice.verify = VerifyTwice;
  twice.infer = InferTwice;
  twice.fold = FoldTwice;
  twice.expand = ExpandTwice;
  registry.AddOperator(kTwice, twice);

  OpDef repeat{.inputs = {.min = 1}};
  repeat.block_signature = [](const Node&) {
    return BlockSignature{.is_loop = true, .leading_inputs = 1};
  };
  registry.AddOperator(kRepeat, repeat);

  registry.AddCustomKind(kTiling);
  registry.AddAnnotation(kCore.key, {.follows_replacement = true, .follows_folding = true});
}

class Acme {
 protected:
  Acme() {
    onnx::Register(context_.registry());
    RegisterAcme(context_.registry());
  }

  Graph& Read(const std::string& text) {
    module_ = Parse(context_, R"(graph opsets {"" = 17} )" + text).value();
    InferTypes(module_->main());
    return module_->main();
  }
  std::string Run(std::string_view pipeline) {
    const absl::Status status = RunPasses(*module_, pipeline).status();
    return status.ok() ? Print(*module_) : std::string(status.message());
  }

 private:
  Context context_;
  std::unique_ptr<Module> module_;
};

TEST_CASE_METHOD(Acme, "The manual's operator is verified, inferred and expanded") {
  Read("(%x: i64[2]) { %y = acme::Twice(%x)\n return %y }");
  CHECK_THAT(Run("none"), ContainsSubstring("acme::Twice takes float32"));
  Read("(%x: f32[]) { %y = acme::Twice(%x)\n return %y }");
  CHECK_THAT(Run("none"), ContainsSubstring("acme::Twice needs an axis"));
  Read("(%x: f32[n,3]) { %y = acme::Twice(%x)\n return %y }");
  CHECK_THAT(Run("none"), ContainsSubstring("f32[2*n,3] = acme::Twice"));
  CHECK_THAT(Run("legalize{illegal=[acme::Twice]}"), ContainsSubstring("= Concat(%x, %x)"));
}

TEST_CASE_METHOD(Acme, "The manual's operator folds, and its annotation follows") {
  Graph& graph =
      Read("() { %c = Constant() {value = f32[2]{1, 2}}\n %y = acme::Twice(%c)\n return %y }");
  Value& value = graph.result();
  kCore.Set(value, 3);
  CHECK_THAT(Run("fold"), ContainsSubstring("f32[4]{1, 2, 1, 2}"));
  CHECK(kCore.Get(graph.result()) == 3);
  kCore.Remove(graph.result());
  CHECK(kCore.Get(graph.result()) == std::nullopt);
}

TEST_CASE_METHOD(Acme, "The manual's loop loses a value that nothing reads") {
  const Graph& graph = Read(R"((%n: i64[], %x: f32[2]) {
    %used, %unused = acme::Repeat(%n, %x, %x) (%a, %b) {
      %a2 = Neg(%a)
      %b2 = Exp(%b)
      yield %a2, %b2
    }
    return %used
  })");
  CHECK_THAT(Run("dce"), ContainsSubstring("Neg") && !ContainsSubstring("Exp"));
  CHECK(ControlFlow::Of(*graph.first())->num_carried() == 1);
}

TEST_CASE_METHOD(Acme, "The manual's encoding is printed and read back") {
  const Value& value = Read("(%x: f32[8]) { return %x }").argument();
  const Type tiled = value.type().WithEncoding(kTiling.Make({.width = 4}));
  CHECK(ToString(tiled) == R"(f32[8]<#acme.tiling<"4">>)");
  CHECK(kTiling.Get(ParseType(tiled.context(), ToString(tiled))->encoding())->width == 4);
}

}  // namespace
