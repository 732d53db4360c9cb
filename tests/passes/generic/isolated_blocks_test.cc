#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tenon/passes/partition.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"
#include "tests/passes/generic/isolate_randomly.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon::toy::islands {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr const char* kOpen = R"(graph (%x: int) {
    %k = const() {value = 1}
    %a = add(%x, %k)  %side = neg(%a)  %b = twice(%a)  %c = sub(%b, %side)
    return %c })";

TEST_CASE_METHOD(Toy, "the verifier finds a capture by an isolated block, at any depth") {
  Module& module = Read(R"(graph (%x: int) {
      %y = island(%x) (%p) { %r = if(%p) () { %s = neg(%p)  yield %s } () { yield %p }  yield %r }
      %z = scope() () { yield %x }
      return %y, %z })");
  const Graph& graph = module.main();
  const auto expect = [&](const auto& edit, const char* message) {
    Savepoint trial(module);
    edit();
    for (const std::vector<Violation>& faults : {Verify(module), VerifyChanges(trial)}) {
      REQUIRE(faults.size() == 1);
      CHECK(faults[0].invariant == "isolation");
      CHECK_THAT(faults[0].message, ContainsSubstring(message));
    }
    trial.Rollback();
  };
  expect([&] { Named(graph, "s").producer()->SetInput(0, graph.argument()); },
         "reads %x, which is defined outside island");
  expect([&] { Named(graph, "z").producer()->SetOperator("island"); }, "returns %x");
}

TEST_CASE_METHOD(Toy, "cse merges inside an isolated block and around it, but not across") {
  Expect("cse",
         R"(graph (%x: int) { %a = const() {value = 1}
             %y = island() () { %b = const() {value = 1}  %c = const() {value = 1}
               %s = add(%b, %c)  yield %s }
             %d = const() {value = 1}  %z = mix(%a, %y, %d)  return %z })",
         R"(graph (%x: int) { %a = const() {value = 1}
             %y = island() () { %b = const() {value = 1}  %s = add(%b, %b)  yield %s }
             %z = mix(%a, %y, %a)  return %z })");
}

TEST_CASE_METHOD(Toy, "nodes move into an isolated block and back", "[surgery]") {
  Module& module = Read(kOpen);
  const absl::StatusOr<Node*> island = Isolate(Producers(module.main(), {"b", "a"}), "island");
  REQUIRE(island.ok());
  CHECK(Verify(module).empty());
  CHECK((*island)->inputs().ToVector() == std::vector{&module.main().argument()});
  CHECK((*island)->num_outputs() == 2);
  CHECK((*island)->next()->Is("neg"));

  const absl::StatusOr<std::vector<Node*>> body = InlineBlock(**island);
  REQUIRE(body.ok());
  CHECK(body->size() == 3);
  CHECK(Text(module) == Normalized(R"(graph (%x: int) {
      %k = const() {value = 1}
      %a = add(%x, %k)  %b = twice(%a)  %side = neg(%a)  %c = sub(%b, %side)
      return %c })"));
}

TEST_CASE_METHOD(Toy, "a constant that is written is passed to an isolated block", "[surgery]") {
  const Graph& graph = Read(R"(graph (%x: int) {
      %k = const() {value = f32[]{1}}  store(%k, %x)  %a = neg(%k)  return %a })")
                           .main();
  const absl::StatusOr<Node*> island = Isolate(Producers(graph, {"a"}), "island");
  REQUIRE(island.ok());
  CHECK((*island)->inputs().ToVector() == std::vector{&Named(graph, "k")});
}

TEST_CASE_METHOD(Toy, "surgery on isolated blocks that fails changes nothing", "[surgery]") {
  OpDef def = *registry().FindOperator("island", 0);
  def.outputs = {1, 1};
  registry().AddOperator("islet", def);
  def.block_signature = [](const Node&) { return BlockSignature{.is_loop = true}; };
  registry().AddOperator("atoll", def);
  Module& module = Read(R"(graph (%x: int) {
      %a = neg(%x)  %side = neg(%a)  %b = add(%a, %side)
      %y = island(%x, _) (%p, %q) { %s = neg(%q)  yield %s }
      %z = loop(%x, %y) (%i, %r) { yield %r }
      return %b, %z })");
  const Graph& graph = module.main();
  const std::string before = Print(module);
  const auto expect = [&](const absl::Status& status, const char* message) {
    CHECK_THAT(std::string(status.message()), ContainsSubstring(message));
    CHECK(Print(module) == before);
  };
  expect(Isolate(Producers(graph, {"a"}), "scope").status(), "scope is no isolated operator");
  expect(Isolate(Producers(graph, {"a"}), "atoll").status(), "atoll must have one block");
  expect(Isolate(Producers(graph, {"a", "side"}), "islet").status(), "has 2 outputs, but takes 1");
  expect(Isolate(Producers(graph, {"a", "b"}), "island").status(), "neg is left out");
  expect(InlineBlock(*Named(graph, "z").producer()).status(), "loop must have one block");
  expect(InlineBlock(*Named(graph, "y").producer()).status(), "leaves out its input 1");
  expect(MoveNodes(Producers(graph, {"b"}), *Named(graph, "s").producer()), "would not see");
}

TEST_CASE_METHOD(Toy, "the generic passes keep isolated blocks closed", "[property]") {
  unsigned seed = 0;
  registry().AddPass("random-parts", "", [&](Module& module) {
    std::mt19937 random(seed);
    return Partition(module.main(), [&](const Node&) { return random() % 3 == 0; }).status();
  });
  int islands = 0;
  for (; seed < 40; ++seed) {
    std::mt19937 random(seed);
    Module module(context());
    BuildRandomProgram(module, random);
    const auto behaviour = [&] {
      return std::pair(Interpret(module, 2, -1), Interpret(module, -3, 5));
    };
    const auto expected = behaviour();
    islands += IsolateRandomly(module.main(), "island", 6, random);
    std::vector<std::string> passes = {
        "dce",          "cse",      "lower-tuples",     "fold",
        "random-parts", "simplify", "inline-functions", "legalize{illegal=[sub]}"};
    std::shuffle(passes.begin(), passes.end(), random);
    for (const std::string& pass : passes) {
      INFO("seed " << seed << ", " << pass);
      Run(module, pass);
      REQUIRE(behaviour() == expected);
    }
    for (Node& island : module.main().Walk("island")) REQUIRE(InlineBlock(island).ok());
    REQUIRE(Verify(module).empty());
    REQUIRE(behaviour() == expected);
  }
  CHECK(islands > 150);
}

}  // namespace
}  // namespace tenon::toy::islands
