#include <catch2/catch_test_macros.hpp>

#include "tenon/text/text.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon::toy {
namespace {

TEST_CASE_METHOD(Toy, "dce erases unused chains, constants and random nodes", "[dce]") {
  Expect("dce", R"(graph (%x: int) {
      %k = const() {value = 1}  %a = add(%x, %k)  %b = neg(%a)  %r: int = random()  %y = neg(%x)
      return %y })",
         "graph (%x: int) { %y = neg(%x)  return %y }");
}

TEST_CASE_METHOD(Toy, "dce erases a branch's dead outputs and what only they need", "[dce]") {
  Expect("dce", R"(graph (%x: int) {
      %n = neg(%x)
      %a, %b = if(%x) () { %t = neg(%n)  yield %t, %x } () { %u = neg(%x)  yield %n, %u }
      return %b })",
         R"(graph (%x: int) { %b = if(%x) () { yield %x } () { %u = neg(%x)  yield %u }
      return %b })");
}

TEST_CASE_METHOD(Toy, "dce erases carried values that only feed each other", "[dce]") {
  Expect("dce", R"(graph (%x: int) {
      %a, %b, %c, %d = loop(%x, %x, %x, %x, %x) (%i, %p, %q, %r, %s) {
        %p2 = add(%p, %s)  %q2 = add(%r, %p)  %r2 = neg(%q)  %s2 = add(%s, %i)
        yield %p2, %q2, %r2, %s2 }
      return %a })",
         R"(graph (%x: int) {
      %a, %d = loop(%x, %x, %x) (%i, %p, %s) { %p2 = add(%p, %s)  %s2 = add(%s, %i)  yield %p2, %s2 }
      return %a })");
}

TEST_CASE_METHOD(Toy, "erasing several lanes at once is undone in full", "[dce]") {
  Module& module = Read(R"(graph (%x: int, %y: int) {
      %a, %b, %c, %d, %e = loop(%x, %x, %y, %x, %y, %x) (%i, %p, %q, %r, %s, %t) {
        yield %p, %s, %r, %q, %i }
      return %b, %d })");
  const std::string before = Print(module);
  Savepoint start(module);
  REQUIRE(RunPasses(module, "dce").ok());
  const Node& loop = *module.main().first();
  REQUIRE(loop.num_outputs() == 2);
  CHECK(loop.output(1).name() == "d");
  CHECK(loop.output(1).index() == 1);
  start.Rollback();
  CHECK(Print(module) == before);
}

TEST_CASE_METHOD(Toy, "dce follows a dead value through an inner loop", "[dce]") {
  Expect("dce", R"(graph (%x: int) {
      %a = loop(%x, %x) (%i, %p) {
        %q = loop(%i, %p) (%j, %r) { print(%j)  %s = neg(%r)  yield %s }
        yield %q }
      return %x })",
         R"(graph (%x: int) {
      loop(%x) (%i) { loop(%i) (%j) { print(%j)  yield }
        yield }
      return %x })");
}

TEST_CASE_METHOD(Toy, "dce keeps effects", "[dce]") {
  ExpectUnchanged("dce", R"(graph (%n: int, %t: f32[2]) {
      %l: list<f32[2]> = list()
      loop(%n) (%i) { append(%l, %t)  yield }
      %y = neg(%t)  %v = view(%y)  store(%v, %t)
      %u = unknown(%n) (%z) { %w = neg(%n)  yield %w }
      %c = f(%n)
      return %l, %y }
    function f (%a: int) { print(%a)  return %a })");
}

TEST_CASE_METHOD(Toy, "dce keeps the lanes that an operator needs", "[dce]") {
  Expect("dce", R"(graph (%x: int) {
      %a, %b = pick(%x) () { print(%x)  %n = neg(%x)  yield %n, %x } () { yield %x, %x }
      return %x })",
         R"(graph (%x: int) {
      %a = pick(%x) () { print(%x)  %n = neg(%x)  yield %n } () { yield %x }
      return %x })");
  ExpectUnchanged("dce", R"(graph (%x: int) {
      %a, %b = scan(%x) (%e) { yield %x, %x }
      %c = apply(%x) (%unused) { yield %x }
      return %b, %c })");
}

TEST_CASE_METHOD(Toy, "dce erases passed lanes where the signature counts them", "[dce]") {
  Expect("dce", R"(graph (%x: int) {
      %n = neg(%x)  %a, %b = scope(%n, %x) (%p, %q) { yield %p, %q }
      return %b })",
         "graph (%x: int) { %b = scope(%x) (%q) { yield %q }  return %b }");
}

TEST_CASE_METHOD(Toy, "dce works in functions and erases those that are not reached", "[dce]") {
  Expect("dce", R"(graph (%x: int) { %y = f(%x)  %z = g(%x)  return %y }
    function f (%a: int) { %dead = h(%a)  return %a }
    function g (%a: int) { %b = h(%a)  return %b }
    function h (%a: int) { return %a })",
         "graph (%x: int) { %y = f(%x)  return %y }  function f (%a: int) { return %a }");
}

}  // namespace
}  // namespace tenon::toy
