#include <absl/strings/str_cat.h>
#include <catch2/catch_test_macros.hpp>

#include "tenon/onnx/onnx.h"
#include "tenon/shape/inference.h"
#include "tenon/text/text.h"

namespace tenon {
namespace {

TEST_CASE("products and convolutions count their multiply-adds") {
  Context context;
  onnx::Register(context.registry());
  const auto count = [&](std::string_view inputs, std::string_view call) {
    const auto module = Parse(context, absl::StrCat("tir 1\ngraph opsets {\"\" = 23} (", inputs,
                                                    ") {\n%y = ", call, "\nreturn %y\n}\n"));
    REQUIRE(module.ok());
    InferTypes((*module)->main());
    const Node& node = *(*module)->main().first();
    return ToString(node.def().multiply_adds(node));
  };
  CHECK(count("%a: f32[b,2,3], %w: f32[3,5]", "MatMul(%a, %w)") == "30*b");
  CHECK(count("%a: f32[*], %w: f32[3,5]", "MatMul(%a, %w)") == "?");
  CHECK(count("%a: f32[3,2], %w: f32[5,3]", "Gemm(%a, %w) {transA = 1, transB = 1}") == "30");
  CHECK(count("%a: f32[7,2,3], %w: f32[3,5]", R"(Einsum(%a, %w) {equation = "...ij,jk"})") ==
        "210");
  CHECK(count("%x: f32[b,4,5,5], %w: f32[6,2,3,3]", "Conv(%x, %w) {group = 2}") == "972*b");
  CHECK(count("%x: f32[1,4,5], %w: f32[4,2,3]", "ConvTranspose(%x, %w) {strides = [2]}") == "120");
  CHECK(count("%x: f32[s,2,3], %w: f32[1,8,3], %r: f32[1,8,2]", "LSTM(%x, %w, %r)") == "80*s");
  CHECK(count("%q: f32[1,4,s,8], %k: f32[1,2,t,8]", "Attention(%q, %k, %k)") == "64*s*t");
}

}  // namespace
}  // namespace tenon
