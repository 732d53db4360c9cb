#include "tenon/passes/surgery.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tenon/passes/partition.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon::toy {
namespace {

using Catch::Matchers::ContainsSubstring;

std::string Why(const absl::Status& status) { return std::string(status.message()); }

constexpr const char* kDiamond = R"(graph (%x: int) {
    %k = const() {value = 1}
    %a = add(%x, %k)  %side = neg(%a)  %b = twice(%a)  %c = sub(%b, %side)
    return %c })";

TEST_CASE_METHOD(Toy, "a block's captures are listed once, in order", "[surgery]") {
  const Graph& graph = Read(R"(graph (%x: int, %y: int, %z: int) {
      %r = loop(%x, %x) (%i, %p) {
        %q = if(%i) () { %s = add(%y, %p)  yield %s } () { yield %y }
        yield %z }
      return %r })")
                           .main();
  CHECK(CapturedValues(graph.first()->child()) ==
        std::vector{&Named(graph, "y"), &Named(graph, "z")});
}

TEST_CASE_METHOD(Toy, "nodes move between blocks only where all stay visible", "[surgery]") {
  Module& module = Read(R"(graph (%x: int) {
      %r = loop(%x, %x) (%i, %p) { %a = neg(%x)  %b = neg(%a)  %c = add(%b, %p)  yield %c }
      return %r })");
  Graph& graph = module.main();
  Node& loop = *graph.first();
  const std::string before = Text(module);
  CHECK_THAT(Why(MoveNodes(Producers(graph, {"a", "b", "c"}), loop)),
             ContainsSubstring("add would not see %p"));
  CHECK_THAT(Why(MoveNodes(Producers(graph, {"a"}), graph.boundary())),
             ContainsSubstring("neg would not see %a"));
  CHECK_THAT(Why(MoveNodes(std::array{&loop}, loop.child().boundary())),
             ContainsSubstring("into itself"));
  CHECK(Text(module) == before);
  CHECK(MoveNodes(Producers(graph, {"a", "b"}), loop).ok());
  CHECK(&Named(graph, "b").block() == &graph);
  CHECK(Verify(module).empty());
}

TEST_CASE_METHOD(Toy, "outlining moves a reader in between to after the call", "[surgery]") {
  Module& module = Read(kDiamond);
  REQUIRE(Outline(Producers(module.main(), {"b", "a"}), "f").ok());
  CHECK(Text(module) == Normalized(R"(graph (%x: int) {
      %a: int, %b: int = f(%x)  %side = neg(%a)  %c = sub(%b, %side)  return %c }
    function f (%x: int) { %k = const() {value = 1}  %a = add(%x, %k)  %b = twice(%a)
      return %a, %b })"));
}

TEST_CASE_METHOD(Toy, "outlining refuses what cannot be one call", "[surgery]") {
  const auto why = [&](std::string_view text, std::initializer_list<std::string_view> names,
                       const OpName& name) {
    Module& module = Read(text);
    const Savepoint start(module);
    const absl::Status status = Outline(Producers(module.main(), names), name).status();
    CHECK(!start.changed());
    return Why(status);
  };
  CHECK_THAT(why(kDiamond, {"a", "b", "c"}, "f"), ContainsSubstring("neg is left out"));
  CHECK_THAT(why(kDiamond, {"a"}, "add"), ContainsSubstring("is taken"));
  CHECK_THAT(why(kDiamond, {}, "f"), ContainsSubstring("no nodes"));
  CHECK_THAT(why("graph () { %a = print()  print()  %b = print()  return }", {"a", "b"}, "f"),
             ContainsSubstring("print is left out"));
  CHECK_THAT(why("graph () { %a = scope() () { %b = mix()  yield %b }  return }", {"a", "b"}, "f"),
             ContainsSubstring("different blocks"));
}

TEST_CASE_METHOD(Toy, "outlining inside a function hands its attributes on", "[surgery]") {
  Module& module = Read(R"(graph (%x: int) { %y = f(%x) {k = 5}  return %y }
    function f parameters {k = null} (%a) { %b = mix(%a) {m = $k}  return %b })");
  const std::vector<Node*> nodes = Producers(*module.functions()[0], {"b"});
  CHECK_THAT(Why(Extract(nodes).status()), ContainsSubstring("attribute 'k'"));
  REQUIRE(Outline(nodes, "g").ok());
  Run(module, "inline-functions");
  CHECK(module.main().first()->attribute("m").AsInt() == 5);
}

TEST_CASE_METHOD(Toy, "nodes and callees become models of their own", "[surgery]") {
  Module& module = Read(R"(graph (%x: int) {
      %n = neg(%x)  %k = const() {value = 2}  %a = add(%n, %k)  %b: int = f(%a)  return %b }
    function f (%p) { %q = twice(%p)  return %q }
    function unused () { return })");
  const Savepoint start(module);
  CHECK(Text(**Extract(Producers(module.main(), {"a", "b"}))) == Normalized(R"(graph (%n: int) {
      %k = const() {value = 2}  %a = add(%n, %k)  %b: int = f(%a)  return %b: int }
    function f (%p) { %q = twice(%p)  return %q })"));
  CHECK(Text(**ExtractCallee(*module.main().last())) ==
        Normalized("graph (%a: int) { %b = twice(%a)  return %b: int }"));
  CHECK(!start.changed());
}

TEST_CASE_METHOD(Toy, "parts are as large as cycles and effects allow", "[partition]") {
  const auto sizes = [&](std::string_view text) {
    std::vector<size_t> all;
    const auto accept = [](const Node& node) { return !node.Is("neg") && !node.Is("unknown"); };
    for (const auto& part : FindParts(Read(text).main(), accept)) all.push_back(part.size());
    return all;
  };
  CHECK(sizes(kDiamond) == std::vector<size_t>{2, 1});
  CHECK(sizes("graph (%x: int) { %a = twice(%x)  %n = neg(%x)  %b = add(%a, %n)  return %b }") ==
        std::vector<size_t>{2});
  CHECK(sizes("graph () { print()  unknown()  print()  return }") == std::vector<size_t>{1, 1});
  CHECK(sizes(R"(graph (%x: int) {
      %a = twice(%x)  %u = unknown() () { %b = twice(%a)  %c = twice(%b)  yield %c }
      %d = twice(%u)  return %d })") == std::vector<size_t>{2, 1, 1});
}

TEST_CASE_METHOD(Toy, "the pass partition takes a list of operators", "[partition]") {
  Module& module = Read(kDiamond);
  Run(module, "partition{reject=[neg],min-nodes=2}");
  REQUIRE(module.functions().size() == 1);
  CHECK(ToString(module.functions()[0]->name()) == "tenon.parts::part_0");
  Run(module, "partition{accept=[sub]}");
  CHECK(ToString(module.main().last()->name()) == "tenon.parts::part_1");
  CHECK_THAT(Refusal("partition", kDiamond), ContainsSubstring("give one list of operators"));
}

}  // namespace
}  // namespace tenon::toy
