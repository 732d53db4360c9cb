#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <catch2/catch_test_macros.hpp>

#include "tests/passes/generic/toy_dialect.h"

namespace tenon::toy {
namespace {

TEST_CASE_METHOD(Toy, "cse merges whole chains, with swapped operands too", "[cse]") {
  Expect("cse", R"(graph (%x: int, %y: int) {
      %a = add(%x, %y)  %b = neg(%a)  %c = neg(%b)
      %d = add(%y, %x)  %e = neg(%d)  %f = neg(%e)
      return %c, %f })",
         "graph (%x: int, %y: int) { %a = add(%x, %y)  %b = neg(%a)  %c = neg(%b) "
         "return %c, %c as \"f\" }");
  ExpectUnchanged("cse", R"(graph (%x: int, %y: int) {
      %a = sub(%x, %y)  %b = sub(%y, %x)  return %a, %b })");
}

TEST_CASE_METHOD(Toy, "cse compares attributes in any order", "[cse]") {
  Expect("cse", R"(graph (%x: int) {
      %a = mix(%x) {p = 1, q = 2}  %b = mix(%x) {q = 2, p = 1}  %c = mix(%x) {p = 2, q = 1}
      print(%a, %b, %c)  return })",
         R"(graph (%x: int) {
      %a = mix(%x) {p = 1, q = 2}  %c = mix(%x) {p = 2, q = 1}  print(%a, %a, %c)  return })");
}

TEST_CASE_METHOD(Toy, "cse merges constants bit for bit, whatever holds them", "[cse]") {
  Expect("cse", R"(graph () {
      %a = const() {value = f32[1]{0}}  %b = literal() {value = f32[1]{0}}
      %c = const() {value = f32[1]{-0.0}}  %d = const() {value = f32[]{0}}
      %e = const() {value = nan}  %f = const() {value = nan}
      print(%a, %b, %c, %d, %e, %f)  return })",
         R"(graph () {
      %a = const() {value = f32[1]{0}}
      %c = const() {value = f32[1]{-0.0}}  %d = const() {value = f32[]{0}}
      %e = const() {value = nan}
      print(%a, %a, %c, %d, %e, %e)  return })");
}

TEST_CASE_METHOD(Toy, "cse tells apart many tensors that differ only in the middle", "[cse]") {
  Module module(context());
  Builder builder = Builder::AtEnd(module.main());
  constexpr int kDistinct = 200;
  for (int i = 0; i < 2 * kDistinct; ++i) {
    std::vector<int32_t> elements(1000);
    elements[500] = i % kDistinct;
    builder.Create("print", {builder.Constant(Tensor::Vector(elements))}, {}, 0);
  }
  Run(module, "cse");
  CHECK(module.main().Walk("const").ToVector().size() == kDistinct);
  int i = 0;
  for (const Node& print : module.main().Walk("print")) {
    REQUIRE(print.input().constant_tensor()->IntAt(500) == i++ % kDistinct);
  }
}

TEST_CASE_METHOD(Toy, "cse uses only a node that dominates", "[cse]") {
  Expect("cse", R"(graph (%x: int) {
      %a = neg(%x)
      if(%x) () { %b = neg(%x)  %c = add(%x, %x)  print(%b, %c)  yield } () {
        %d = add(%x, %x)  print(%d)  yield }
      %e = add(%x, %x)  return %a, %e })",
         R"(graph (%x: int) {
      %a = neg(%x)
      if(%x) () { %c = add(%x, %x)  print(%a, %c)  yield } () { %d = add(%x, %x)  print(%d)  yield }
      %e = add(%x, %x)  return %a, %e })");
}

TEST_CASE_METHOD(Toy, "cse merges nodes with equal blocks", "[cse]") {
  Expect("cse", R"(graph (%x: int) {
      %a = loop(%x, %x) (%i, %p) { %q = sub(%p, %i)  yield %q }
      %b = loop(%x, %x) (%j, %r) { %s = sub(%r, %j)  yield %s }
      %c = loop(%x, %x) (%k, %t) { %u = sub(%k, %t)  yield %u }
      print(%a, %b, %c)  return })",
         R"(graph (%x: int) {
      %a = loop(%x, %x) (%i, %p) { %q = sub(%p, %i)  yield %q }
      %c = loop(%x, %x) (%k, %t) { %u = sub(%k, %t)  yield %u }
      print(%a, %a, %c)  return })");
}

TEST_CASE_METHOD(Toy, "cse finds a twin behind nodes that differ only in their blocks", "[cse]") {
  Expect("cse", R"(graph (%x: int) {
      %m = neg(%x)  %n = neg(%x)
      %a = loop(%x, %m) (%i, %p) { %q = sub(%p, %i)  yield %q }
      %b = loop(%x, %m) (%j, %r) { %s = sub(%j, %r)  yield %s }
      %c = loop(%x, %n) (%k, %t) { %u = sub(%t, %k)  yield %u }
      print(%a, %b, %c)  return })",
         R"(graph (%x: int) {
      %m = neg(%x)
      %a = loop(%x, %m) (%i, %p) { %q = sub(%p, %i)  yield %q }
      %b = loop(%x, %m) (%j, %r) { %s = sub(%j, %r)  yield %s }
      print(%a, %b, %a)  return })");
}

TEST_CASE_METHOD(Toy, "cse takes no node with blocks out of a block that has ended", "[cse]") {
  ExpectUnchanged("cse", R"(graph (%x: int) {
      %o = if(%x) () { %a = loop(%x, %x) (%i, %p) { yield %i }  yield %a } () { yield %x }
      %b = loop(%x, %x) (%j, %r) { yield %j }
      print(%o, %b)  return })");
}

TEST_CASE_METHOD(Toy, "cse leaves random nodes, effects and unknown operators", "[cse]") {
  ExpectUnchanged("cse", R"(graph (%x: int) {
      %a = random(%x)  %b = random(%x)  %c = unknown(%x)  %d = unknown(%x)  %e = f(%x)  %g = f(%x)
      %h = scope() () { %r = random()  yield %r }
      %i = scope() () { %r = random()  yield %r }
      print(%a, %b, %c, %d, %e, %g, %h, %i)  return }
    function f (%p: int) { %r = random(%p)  return %r })");
}

TEST_CASE_METHOD(Toy, "cse leaves what reads or makes memory that is written", "[cse]") {
  ExpectUnchanged("cse", R"(graph (%t: f32[2]) {
      %l: list<f32[2]> = list()  %m: list<f32[2]> = list()  append(%m, %t)
      return %l, %m })");
  ExpectUnchanged("cse", R"(graph (%t: f32[2]) {
      %y = neg(%t)  %before = add(%y, %y)  %v = view(%y)  store(%v, %t)  %after = add(%y, %y)
      return %before, %after })");
}

TEST_CASE_METHOD(Toy, "cse keeps apart encodings, and types that are a node's meaning", "[cse]") {
  ExpectUnchanged("cse", R"(graph (%t: f32[2]) {
      %a: f32[2]<"A"> = cast(%t)  %b: f32[2]<"B"> = cast(%t)  %c: f32[2] = cast(%t)
      %d: f64[2] = cast(%t)  %e: list<int> = list()  %f: list<float> = list()
      %g: list<f32[2]<"A">> = cast(%t)  %h: list<f32[2]<"B">> = cast(%t)
      print(%a, %b, %c, %d, %e, %f, %g, %h)  return })");
}

TEST_CASE_METHOD(Toy, "cse merges annotations as their keys say", "[cse]") {
  using enum AnnotationPolicy::OnMerge;
  registry().AddAnnotation("drop", {.on_merge = kDrop});
  registry().AddAnnotation("join", {.on_merge = kJoin});
  registry().AddAnnotation("refuse", {.on_merge = kRefuse});
  registry().AddCustomKind(
      CustomKind<int>{"most", [](const int& n) { return absl::StrCat(n); },
                      [](std::string_view text) {
                        int n = 0;
                        return absl::SimpleAtoi(text, &n) ? std::optional(n) : std::nullopt;
                      },
                      [](const int& a, const int& b) {
                        return a < 0 || b < 0 ? std::nullopt : std::optional(std::max(a, b));
                      }});
  Expect("cse", R"(graph (%x: int) {
      %a @{join = #most<"1">} = neg(%x) @{keep = 1, drop = 1, refuse = 1}
      %b @{join = #most<"2">} = neg(%x) @{keep = 2, drop = 2, refuse = 1}
      print(%a, %b)  return })",
         R"(graph (%x: int) {
      %a @{join = #most<"2">} = neg(%x) @{keep = 1, refuse = 1}  print(%a, %a)  return })");
  ExpectUnchanged("cse", R"(graph (%x: int) {
      %a = neg(%x) @{refuse = 1}  %b = neg(%x) @{refuse = 2}  %c = neg(%x)
      %d = neg(%x) @{join = #most<"1">}  %e = neg(%x) @{join = #most<"-1">}
      print(%a, %b, %c, %d, %e)  return })");
}

}  // namespace
}  // namespace tenon::toy
