#include <catch2/catch_test_macros.hpp>

#include "tenon/passes/cost.h"
#include "tenon/passes/liveness.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon::toy {
namespace {

TEST_CASE_METHOD(Toy, "liveness gives ranges and the peak", "[liveness]") {
  Graph& graph = Read(R"(graph (%x: f32[2]) {
      %k = const() {value = f32[100]{1, ...}}
      %a: f32[10] = mix(%x, %k)  %b: f32[20] = mix(%a)  %c: f32[5] = mix(%b, %x)  %d: f32[?] = mix(%c)
      return %d })")
                     .main();
  const auto liveness = graph.Analysis<Liveness>();
  CHECK(liveness->range(Named(graph, "x")) == LiveRange{0, 3});
  CHECK(liveness->range(Named(graph, "a")) == LiveRange{1, 2});
  CHECK(liveness->peak_bytes() == (2 + 10 + 20) * 4);
  CHECK(liveness->peak_node() == Named(graph, "b").producer());
  CHECK(liveness->num_unsized() == 1);

  CHECK(graph.Analysis<Liveness>() == liveness);
  Value& added = Builder::AtEnd(graph).Emit("neg", {Named(graph, "b")});
  CHECK_THROWS_AS(liveness->range(added), IrError);
  CHECK(graph.Analysis<Liveness>()->peak_bytes() == (20 + 20) * 4);
}

TEST_CASE_METHOD(Toy, "a loop and a view keep their operands alive", "[liveness]") {
  const Graph& graph = Read(R"(graph (%n: int, %x: f32[2]) {
      %a = neg(%x)  %v = view(%a)
      %r = loop(%n, %v) (%i, %p) { %q = add(%p, %x)  %s = neg(%q)  %t = neg(%s)  yield %t }
      %y = add(%r, %v)  %z = neg(%y)  return %z })")
                           .main();
  const Liveness liveness(graph);
  CHECK(liveness.range(Named(graph, "x")) == LiveRange{0, 5});
  CHECK(liveness.range(Named(graph, "q")) == LiveRange{3, 4});
  CHECK(liveness.range(Named(graph, "a")) == LiveRange{0, 6});
  CHECK(Liveness(Read("graph (%x: f32[2]) { return %x }").main()).peak_bytes() == 8);
}

TEST_CASE_METHOD(Toy, "a call needs what its function does", "[liveness]") {
  const Liveness liveness(Read(R"(graph (%x: f32[1]) { %y: f32[2] = f(%x)  return %y }
    function f (%p: f32[1]) { %big: f32[100] = mix(%p)  %q: f32[2] = mix(%big)  return %q })")
                              .main());
  CHECK(liveness.peak_bytes() == (1 + 100 + 2) * 4);
}

TEST_CASE_METHOD(Toy, "cost counts a function's nodes once and its work for each call", "[cost]") {
  const Graph& graph = Read(R"(graph (%x: f32[batch,4], %u: f32[?], %w: i64[2] = i64[2]{1, 2}) {
      %a: f32[] = dot(%x, %x)  %b: f32[] = dot(%u, %u)  %c: f32[] = f()  %d: f32[] = f()  return }
    function f () { %k = const() {value = f32[1500]{1, ...}}  %r = dot(%k, %k)  return %r })")
                           .main();
  CHECK(SummarizeCost(graph) ==
        "operators      5\n"
        "parameters     1,502 (5.9 KiB)\n"
        "multiply-adds  4*batch+3000, and 1 node of unknown size\n"
        "peak memory    36 B if each named size is 1, and 1 value of unknown size\n");
}

}  // namespace
}  // namespace tenon::toy
