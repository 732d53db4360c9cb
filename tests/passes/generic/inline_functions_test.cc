#include <absl/strings/str_cat.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/passes/generic/toy_dialect.h"

namespace tenon::toy {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE_METHOD(Toy, "inlining binds attributes and defaults through nested calls", "[inline]") {
  Expect("inline-functions", R"(graph (%x: int) {
      %y = outer(%x) {a = 1}
      %z = if(%x) () { %w = outer(%y)  yield %w } () { yield %y }
      return %z }
    function outer parameters {a = null} (%p) { %q = inner(%p) {b = $a}  return %q }
    function inner parameters {b = 7, c = null} (%r) { %s = mix(%r) {m = $b, n = $c}  return %s })",
         R"(graph (%x: int) {
      %y = mix(%x) {m = 1}
      %z = if(%x) () { %w = mix(%y) {m = 7}  yield %w } () { yield %y }
      return %z })");
}

TEST_CASE_METHOD(Toy, "inlining leaves absent what the call leaves out", "[inline]") {
  Expect("inline-functions", R"(graph (%x: int) { %y = f(_, %x)  return %y }
    function f (%a, %b, %c) { %r = mix(%a, %b, %c)  return %r, %a })",
         "graph (%x: int) { %y = mix(_, %x, _)  return %y }");
}

TEST_CASE_METHOD(Toy, "inlining forgets a function's own symbols", "[inline]") {
  Module& module = Read(R"(graph (%x: f32[2], %y: f32[3]) { %a = f(%x)  %b = f(%y)  return %a, %b }
    function f (%p) { %q: f32[n] = mix(%p)  %r = mix(%q)  return %r })");
  Run(module, "inline-functions");
  CHECK(module.main().first()->output().type().dim(0).is_unknown());
}

TEST_CASE_METHOD(Toy, "inlining imports the opsets that the caller lacks", "[inline]") {
  Expect("inline-functions", R"(graph opsets {"" = 1} (%x: int) { %y = f(%x)  return %y }
    function f opsets {acme = 3} (%a) { %b = acme::Op(%a)  return %b })",
         R"(graph opsets {"" = 1, acme = 3} (%x: int) { %y = acme::Op(%x)  return %y })");
}

TEST_CASE_METHOD(Toy, "a call that cannot be inlined stays, with the reason", "[inline]") {
  const auto warning = [&](std::string_view text) {
    ExpectUnchanged("inline-functions", text);
    return Messages(Run(Read(text), "inline-functions"));
  };
  CHECK_THAT(warning(R"(graph opsets {acme = 1} (%x: int) { %y = f(%x)  return %y }
      function f opsets {acme = 3} (%a) { %b = acme::Op(%a)  return %b })"),
             ContainsSubstring("acme::Op at opset 3, which may mean something else at 1"));
  CHECK_THAT(warning("graph () { %y = f(_)  return %y }  function f (%a) { return %a }"),
             ContainsSubstring("which the call leaves out"));
  CHECK_THAT(warning(R"(graph (%x: int, %t: f32[2]) { %y = f(%x, %t)  return %y }
      function f (%a, %b) { %c = add(%a, %b)  return %c })"),
             ContainsSubstring("the operands differ in type"));
}

TEST_CASE_METHOD(Toy, "inlining counts before it expands", "[inline]") {
  std::string text = "graph (%x: int) { %y = f0(%x)  return %y }";
  for (int i = 0; i < 70; ++i) {
    absl::StrAppend(&text, "function f", i, " (%a) { %b = f", i + 1, "(%a)  %c = f", i + 1,
                    "(%b)  return %c }");
  }
  text += "function f70 (%a) { return %a }";
  CHECK_THAT(Refusal("inline-functions", text), ContainsSubstring("max-nodes allows 5000000"));

  text = "graph (%x: int) { f0()  return }";
  for (int i = 0; i < 70; ++i) {
    absl::StrAppend(&text, "function f", i, " () { scope() () { f", i + 1, "()  yield }  return }");
  }
  text += "function f70 () { return }";
  CHECK_THAT(Refusal("inline-functions", text), ContainsSubstring("nest blocks 70 deep"));
}

}  // namespace
}  // namespace tenon::toy
