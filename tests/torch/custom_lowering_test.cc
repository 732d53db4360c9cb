#include <absl/strings/str_cat.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <set>

#include "tenon/onnx/onnx.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/text/text.h"
#include "tenon/torch/lowerings.h"
#include "tenon/torch/reader.h"
#include "tenon/torch/torch.h"

namespace tenon::torch {
namespace {

using Catch::Matchers::ContainsSubstring;

struct LoweringBench {
  LoweringBench() {
    onnx::Register(context.registry());
    Register(context.registry());
  }
  Lowerings& table() { return Lowerings::Of(context.registry()); }

  // The graph after conversion, or else what was said against it.
  std::string Convert(std::string_view nodes) {
    const auto module = Read(context, absl::StrCat("graph(%x : Float(2, 2), %n : int):\n"
                                                   "  %one : int = prim::Constant[value=1]()\n  ",
                                                   nodes, "\n  return (%y)"))
                            .value();
    const RunResult run = RunPasses(*module, "torch");
    if (run.ok()) return Print(*module);
    std::string said;
    for (const Diagnostic& diagnostic : run.diagnostics) said += Format(diagnostic);
    return said;
  }
  std::string Lower(std::string_view call) { return Convert(absl::StrCat("%y : Tensor = ", call)); }

  Context context;
};

Expr SineOfSelf(Call& c) { return c["self"].Op("Sin"); }

TEST_CASE_METHOD(LoweringBench, "lowerings: each stock one has a signature, and no rival") {
  std::set<std::string> seen;
  for (const Lowering& lowering : table().all()) {
    for (const std::string& name : lowering.names()) {
      INFO(name);
      CHECK(seen.insert(name).second);
      const std::string op = name.substr(0, name.find('.'));
      CHECK(!Signatures::Of(context.registry()).Overloads(OpName(op)).empty());
    }
  }
}

TEST_CASE_METHOD(LoweringBench, "lowerings: one overload is replaced, in one context") {
  table().Add("mul.Scalar", SineOfSelf);
  CHECK_THAT(Lower("aten::mul(%x, %n)"), ContainsSubstring("Sin("));
  CHECK_THAT(Lower("aten::mul_(%x, %n)"), ContainsSubstring("Sin("));
  CHECK_THAT(Lower("aten::mul(%x, %x)"), ContainsSubstring("Mul("));
  CHECK_THAT(LoweringBench().Lower("aten::mul(%x, %n)"), ContainsSubstring("Mul("));
}

TEST_CASE_METHOD(LoweringBench, "lowerings: a custom operator's in-place form becomes a value") {
  table().Add("mine::wave(Tensor x) -> Tensor", SineOfSelf);
  Signatures::Of(context.registry()).Add("mine::wave_(Tensor(a!) x) -> Tensor(a!)");
  CHECK_THAT(Convert("%y : Tensor = aten::neg(%x)\n  %z : Tensor = mine::wave_(%y)"),
             ContainsSubstring("Sin("));
}

TEST_CASE_METHOD(LoweringBench, "lowerings: a write through a custom view is refused") {
  table().Add("mine::second(Tensor a, Tensor(b) b) -> Tensor(b)", [](Call& c) { return c["b"]; });
  CHECK_THAT(Convert("%y : Tensor = aten::neg(%x)\n  %v : Tensor = mine::second(%x, %y)\n"
                     "  %z : Tensor = aten::relu_(%v)"),
             ContainsSubstring("may or may not reach"));
}

TEST_CASE_METHOD(LoweringBench, "lowerings: a random one is never merged") {
  table().Add("mine::noise(Tensor x) -> Tensor", SineOfSelf).Random();
  for (const OpName op : {"mine::noise", "aten::rand", "aten::randn_like", "aten::dropout"}) {
    CHECK(context.registry().FindOperator(op, 0)->effects == Effects::kRandom);
  }
}

TEST_CASE_METHOD(LoweringBench, "lowerings: a misspelt argument is blamed on its lowering") {
  table().Add("relu", [](Call& c) { return c.Has("slef") ? Expr() : c["self"]; });
  CHECK_THAT(Lower("aten::relu(%x)"), ContainsSubstring("aten::relu has no argument 'slef'") &&
                                          ContainsSubstring("custom_lowering_test.cc") &&
                                          !ContainsSubstring("a fault of Tenon"));
}

TEST_CASE_METHOD(LoweringBench, "lowerings: a refusal names the argument or the overload") {
  table().Add("mine::bare", SineOfSelf);
  table().Add("special_airy_ai.out", SineOfSelf);
  table().Add("mine::same(Tensor x) -> Tensor",
              [](Call& c) { return c.Custom("mine::Same", 1, {c["x"]}); });
  table().Add("mine::twice(Tensor x) -> Tensor", [](Call& c) {
    return c.Custom("com.mine::B", 2, c.Custom("com.mine::A", 1, {c["x"]}));
  });
  const std::pair<std::string_view, std::string> cases[] = {
      {"aten::softmax(%x, %n)", "its argument 'dim' must be an integer that is known"},
      {"aten::transpose(%x, %one)", "its argument 'dim1' is missing"},
      {"aten::softmax(%x, %x)", "its operands fit none of its overloads"},
      {"aten::neg(%x, %x)", "the overload 'out', which writes to an argument"},
      {"aten::special_airy_ai(%x)", "the overload 'default' is not supported"},
      {"aten::mm(%x, %x, %one)", "out_dtype is not supported"},
      {"aten::addmm(%x, %x, %x, %one, %one, %one)", "out_dtype is not supported"},
      {"aten::log(%n, %n)", "another base"},
      {"aten::tensor_split(%x, %x, %one)", "a tensor of indices"},
      {"mine::bare(%x)", "added without a signature"},
      {"mine::same(%x)", "neither ONNX's nor PyTorch's"},
      {"mine::twice(%x)", "it needs version 2 of 'com.mine', but the model has 1"}};
  for (const auto& [call, reason] : cases) CHECK_THAT(Lower(call), ContainsSubstring(reason));
}

}  // namespace
}  // namespace tenon::torch
