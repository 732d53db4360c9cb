#include <absl/strings/str_cat.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "passes/generic/flatten.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon::toy {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE_METHOD(Toy, "lower-tuples names the ports after their fields", "[tuples]") {
  Expect("lower-tuples", R"(graph (%p: (int, (f32[2], ())), %p.0: float) {
      %a, %inner = unpack(%p)  %t = get(%inner) {index = -2}  %u = pack(%t)  %r = pack(%u, %a, %p.0)
      return %r })",
         R"(graph (%p.0#1: int as "p.0_", %p.1.0: f32[2], %p.0: float) {
      return %p.1.0 as "r.0.0", %p.0#1 as "r.1", %p.0 as "r.2" })");
}

TEST_CASE_METHOD(Toy, "lower-tuples splits the lanes of loops and branches", "[tuples]") {
  Expect("lower-tuples", R"(graph (%x: int, %y: int) {
      %t = pack(%x, %y)
      %r = loop(%x, %t) (%i, %s) {
        %n = if(%i) () { %a, %b = unpack(%s)  %w = pack(%b, %a)  yield %w } () { yield %s }
        yield %n }
      return %r })",
         R"(graph (%x: int, %y: int) {
      %r.0, %r.1 = loop(%x, %x, %y) (%i, %s.0, %s.1) {
        %n.0, %n.1 = if(%i) () { yield %s.1, %s.0 } () { yield %s.0, %s.1 }
        yield %n.0, %n.1 }
      return %r.0, %r.1 })");
}

TEST_CASE_METHOD(Toy, "lower-tuples goes through calls, also of untyped functions", "[tuples]") {
  Module& module = Read(R"(graph (%x: int, %y: int) {
      %t = pack(%x, %y)  %u = swap(%t)  %v = swap(%u)  %w = swap(%v)  return %w }
    function swap (%p) { %a, %b = unpack(%p)  %q = pack(%b, %a)  return %q })");
  Run(module, "lower-tuples");
  CHECK(module.functions().at(0)->first() == nullptr);
  CHECK(module.main().num_results() == 2);
  CHECK(Interpret(module, 1, 2) == std::vector<int64_t>{2, 1});
}

TEST_CASE_METHOD(Toy, "lower-tuples splits constants, and finds an index in a tuple", "[tuples]") {
  Module& module = Read(R"(graph (%x: int, %y: int) {
      %k: (int, int) = const() {value = list[1, 0]}
      %t = pack(%x, %y)  %i, %j = unpack(%k)  %r = get(%t, %i)  return %r })");
  Run(module, "lower-tuples");
  CHECK(&module.main().result() == &module.main().argument(1));
}

TEST_CASE_METHOD(Toy, "lower-tuples makes no edit without tuples", "[tuples]") {
  ExpectUnchanged("lower-tuples", "graph (%x: int) { %y = neg(%x)  return %y }");
}

TEST_CASE_METHOD(Toy, "lower-tuples refuses by name what must stay a tuple", "[tuples]") {
  const auto refusal = [&](std::string_view body) {
    return Refusal("lower-tuples",
                   absl::StrCat("graph (%x: int) { %t = pack(%x, %x)  ", body, "\n return }"));
  };
  CHECK_THAT(refusal("acme::Send(%t)"), ContainsSubstring("%t is a tuple that acme::Send takes"));
  CHECK_THAT(refusal("%u: (int) = acme::Receive()"), ContainsSubstring("comes from acme::Receive"));
  CHECK_THAT(refusal("%f = get(%t, %x)  print(%f)"), ContainsSubstring("no constant"));
  CHECK_THAT(refusal("%l = list(%t)"), ContainsSubstring("that list takes"));
  CHECK_THAT(refusal("%r = scan(%x) (%e) { yield %t }"), ContainsSubstring("fix the number"));
  CHECK_THAT(refusal("apply(%t) (%e) { yield }"), ContainsSubstring("cannot take 2 values"));
  CHECK_THAT(refusal("%n = const() {value = none} "
                     "%r: optional<(int, int)> = if(%x) () { yield %t } () { yield %n }"),
             ContainsSubstring("there it meets"));
  CHECK_THAT(refusal("%u = acme::Any()  %a, %b = unpack(%u)  print(%a)"),
             ContainsSubstring("its fields are not known"));
  CHECK_THAT(Refusal("lower-tuples", "graph (%l: list<(int, int)>) { return }"),
             ContainsSubstring("comes into the graph"));
}

TEST_CASE_METHOD(Toy, "lower-tuples refuses a tuple that nests without end", "[tuples]") {
  Module module(context());
  Graph& graph = module.main();
  Value& x = graph.AddInput("x", {});
  Node& loop = Builder::AtEnd(graph).Create("loop", {x, x});
  Block& body = loop.AppendBlock();
  body.AppendArgument({});
  body.AppendResult(Builder::AtEnd(body).Create("pack", {body.AppendArgument({})}).output());
  std::string messages;
  for (const Violation& left : FlattenTuples(module, "pack", "unpack")) messages += left.message;
  CHECK_THAT(messages, ContainsSubstring("nests more than 64 deep"));
}

TEST_CASE_METHOD(Toy, "FlattenTuples leaves a valid graph around what stays", "[tuples]") {
  Module& module = Read(R"(graph (%p: (int, int)) {
      %r: (int, int) = acme::Swap(%p)  return %r })");
  CHECK(FlattenTuples(module, "pack", "unpack").size() == 1);
  CHECK(Verify(module).empty());
  CHECK(module.main().num_arguments() == 2);
}

TEST_CASE_METHOD(Toy, "no-tuples holds a pass to its promise", "[tuples]") {
  registry().AddPass("lazy", "Does nothing", [](Graph&) {}).Promises("no-tuples");
  const RunResult result = RunPasses(Read("graph (%p: list<(int)>) { return }"), "lazy");
  CHECK(result.outcome == RunOutcome::kPassFailed);
  CHECK_THAT(Messages(result), ContainsSubstring("%p has the type list<(int)>"));
}

}  // namespace
}  // namespace tenon::toy
