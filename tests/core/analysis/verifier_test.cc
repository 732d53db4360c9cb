#include "tenon/verify/verifier.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tenon/text/text.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

using Catch::Matchers::ContainsSubstring;
using toy::Named;
using toy::Toy;

class Verifying : public Toy {
 protected:
  Verifying() { registry().AddOperator("dict", {.role = Role::kDictPack}); }

  static std::string First(const std::vector<Violation>& violations) {
    return violations.empty() ? "valid" : Format(Describe(violations.front()));
  }
  std::string Check(std::string_view text) {
    return First(Verify(*Parse(context(), text).value()));
  }
  void Expect(std::string_view text, const std::string& invariant, const std::string& message) {
    CHECK_THAT(Check(text), ContainsSubstring("[" + invariant + "]") && ContainsSubstring(message));
  }
};

TEST_CASE_METHOD(Verifying, "Structure is verified") {
  Expect("graph (%x) { %a = neg(%b)\n %b = neg(%x)\n return %a }", "dominance",
         "neg reads %b before it is defined");
  Expect("graph (%x) { %a = scope() () { yield %a }\n return %a }", "dominance",
         "a block of scope returns %a before it is defined");
  Expect("graph (%x) { scope() () { %a = neg(%x)\n yield }\n return %a }", "scope",
         "the graph returns %a, which is defined in a block that does not enclose it");
  Expect("graph (%x) { return _ }", "absent-value", "result 0 of the graph is absent");
  Expect("graph (%x) { %a: absent = mix()\n %b = neg(%a)\n return %b }", "absent-value",
         "an output that its node leaves out");

  Module& module = Read("graph (%x) { %a = neg(%x)\n return %a }");
  module.main().first()->Erase();
  CHECK_THAT(First(Verify(module)),
             ContainsSubstring("[erased-value]") && ContainsSubstring("was made by neg"));
}

TEST_CASE_METHOD(Verifying, "Operators are verified") {
  Expect("graph (%x) { %a = neg(%x, %x)\n return %a }", "arity", "neg has 2 inputs, but takes 1");
  Expect("graph (%x) { %a = loop()\n return %a }", "arity", "takes at least 1");
  Expect("graph (%x: int, %y: str) { %a = add(%x, %y)\n return %a }", "operator", "differ in type");
  Expect("graph (%x) { %a = add(%x, _)\n return %a }", "operator", "input 1 of add is absent");
  Expect("graph (%x) { %a = mix(%x) {k = $k}\n return %a }", "attribute", "is in no function");
  CHECK(Check("graph (%x) { %a = what::ever(%x, _) (%p) { yield }\n return %a }") == "valid");
}

TEST_CASE_METHOD(Verifying, "Blocks are verified against their owner") {
  Expect("graph (%x) { %a = neg(%x) () { yield }\n return %a }", "block-count",
         "has 1 block, but takes 0");
  Expect("graph (%x) { %a = scope(%x) loc(\"model.py\":31) (%p) { yield }\n return %a }",
         "block-result-count",
         "scope has 1 output, but its block returns 0 values\n  --> model.py:31");
  Expect("graph (%x) { %a = if(%x) () { yield %x } no () { yield %x, %x }\n return %a }",
         "block-result-count", "its block 'no' returns 2 values");
  Expect("graph (%x) { loop(%x, %x) (%i, %p) { yield %p }\n return }", "block-result-count",
         "carries 1 value, but has 0 outputs");
  Expect("graph (%x) { %a = loop(%x, %x) (%i) { yield %x }\n return %a }", "block-argument-count",
         "passes 2 values, but its block takes 1 argument");
  Expect("graph (%x: int, %s: str) { %a = loop(%x, %x) (%i, %p: int) { yield %s }\n return %a }",
         "block-type", "carries %s of type str as %p of type int");
  Expect(
      "graph (%x: int, %s: str) { %a: int = if(%x) () { yield %x } () { yield %s }\n return %a }",
      "block-type", "returns %s of type str");
  CHECK(Check(R"(graph (%c: int, %u: f32[2], %v: f32[2,3], %n: none) {
    %a: f32[*], %b: optional<f32[2]> = if(%c) () { yield %u, %u } () { yield %v, %n }
    return %a, %b })") == "valid");
}

TEST_CASE_METHOD(Verifying, "Tuples and containers are verified") {
  Expect("graph (%t: (int, int)) { %a = unpack(%t)\n return %a }", "tuple-arity",
         "but %t has 2 fields");
  Expect("graph (%t: ()) { %a = get(%t) {index = 0}\n return %a }", "tuple-arity", "reads field 0");
  Expect("graph (%t: int) { %a = unpack(%t)\n return %a }", "tuple-arity", "needs a tuple");
  Expect("graph (%x) { %t = pack(%x, _)\n return %t }", "missing-operand", "absent operand");
  Expect("graph (%x) { %d = dict(%x)\n return %d }", "arity", "a key without a value");
  Expect("graph (%x: int) { %l: list<str> = list(%x)\n return %l }", "container-element-type",
         "element 0 is int, but the list holds str");
  CHECK_THAT(Check(R"(graph (%x: f32[1,2], %y: any[*]) {
    %a: str = const() {value = "a"}
    %b: str = const() {value = "b"}
    %d: dict<str, f32[1,2]> = dict(%a, %x, %b, %y)
    return %d })"),
             ContainsSubstring("entry 'b' is any[*], but the dict holds f32[1,2]") &&
                 ContainsSubstring("the join of its entries' types: any[*]"));
}

TEST_CASE_METHOD(Verifying, "Types are verified") {
  Expect("graph (%x: f32[2]) { %a: f32[3] = neg(%x)\n return %a }", "inferred-type",
         "%a has the type f32[3], but neg gives f32[2]");
  Expect("graph (%x: f32[2]) { %a: f32[2] declared i64[2] = neg(%x)\n return %a }", "declared-type",
         "%a is declared as i64[2]");
  Expect("graph (%x: f32[2]) { return %x as \"y\": f32[2,1] }", "declared-type",
         "output 'y' is declared as f32[2,1], but is f32[2]");
  Expect("graph (%x) { %a: list<f32[-9223372036854775808]> = mix()\n return %a }",
         "negative-dimension", "no size can be negative");
  CHECK(Check("graph (%x: f32[n]) { %a: f32[m] = neg(%x)\n return %a: f32[4] }") == "valid");
}

TEST_CASE_METHOD(Verifying, "Calls are verified") {
  const std::string function = "\nfunction l::f (%p: int) { return %p }";
  Expect("graph (%x) { %a = l::f(%x, %x)\n return %a }" + function, "call-signature",
         "has 1 and 1");
  Expect("graph (%x: str) { %a = l::f(%x)\n return %a }" + function, "call-signature",
         "declares 'p' as int");
  Expect(R"(graph () { return }
    function l::f () { l::g()
      return }
    function l::g () { l::f()
      return })",
         "recursive-function", "calls itself");

  Module& module = Read("graph (%x) { %a = l::f(%x)\n return %a }" + function);
  const Savepoint start(module);
  module.EraseFunction(*module.functions()[0]);
  CHECK_THAT(First(VerifyChanges(start)), ContainsSubstring("[undefined-function]"));
}

TEST_CASE_METHOD(Verifying, "All violations are reported, structure first") {
  const auto module =
      Parse(context(), "graph (%x) { %a = neg(%x, %x)\n %b = neg(%b)\n return %a }").value();
  const std::vector<Violation> violations = Verify(*module);
  REQUIRE(violations.size() == 2);
  CHECK(violations[0].invariant == "dominance");
  CHECK(violations[1].invariant == "arity");
}

TEST_CASE_METHOD(Verifying, "Verifying a change looks only at the nodes around it") {
  int checked = 0;
  registry().AddInvariant(
      {.name = "count", .check_node = [&](const Node&, Checker&) { ++checked; }, .always = true});
  Module& module = Read("graph (%x: int) { return }");
  Builder builder = Builder::AtEnd(module.main());
  Value* chain = &module.main().argument();
  for (int i = 0; i < 1000; ++i) chain = builder.Emit("neg", {chain});
  const Savepoint start(module);
  module.main().first()->output().SetType({});
  checked = 0;
  CHECK(VerifyChanges(start).empty());
  CHECK(checked == 2);
}

TEST_CASE_METHOD(Verifying, "Blame falls on the edit that broke it, not on a later harmless one") {
  Module& module =
      Read("graph (%x: int) { %a = neg(%x)\n %b = neg(%x)\n %c = add(%a, %b)\n return %c }");
  Graph& graph = module.main();
  const Savepoint start(module);
  const uint32_t line = __LINE__ + 1;
  Named(graph, "a").producer()->MoveAfter(*graph.last());
  Named(graph, "c").producer()->SetInput(1, graph.argument());
  Named(graph, "a").SetName("renamed");
  const std::vector<Violation> violations = VerifyChanges(start);
  REQUIRE(violations.size() == 1);
  CHECK(Blame(violations[0], start.edits())->where().line() == line);
}

TEST_CASE_METHOD(Toy, "A node with many operands is rechecked unless a like one took one's place") {
  int checks = 0;
  registry().AddOperator(
      "all", {.verify = [&checks](const Node& node, Checker& checker) {
        ++checks;
        const Value& first = node.input();
        if (first.constant() != nullptr || first.type() != node.input(1).type()) {
          checker.Fail("its first operand is odd");
        }
      }});
  Module& module = Read("graph (%x: int, %y: int, %z: int, %f: float) {  return }");
  Graph& graph = module.main();
  Builder builder = Builder::AtEnd(graph);
  Value& constant = builder.Constant(1);
  Node& wide = builder.Create("all", std::vector<Value*>(100, &graph.argument(0)), {}, 0);
  Value& later = builder.Emit("neg", {graph.argument(0)});
  wide.SetInput(0, graph.argument(1));
  const auto faults_with = [&](Operand operand, Type retype_old = {}) {
    Savepoint start(module);
    if (!retype_old.is_unknown()) graph.argument(1).SetType(retype_old);
    wide.SetInput(0, operand);
    checks = 0;
    const auto faults = std::ranges::count(VerifyChanges(start), &wide, &Violation::node);
    start.Rollback();
    return faults;
  };
  CHECK(faults_with(graph.argument(2)) == 0);
  CHECK(checks == 0);
  CHECK(faults_with(graph.argument(3)) == 1);
  CHECK(faults_with(graph.argument(3), graph.argument(3).type()) == 1);
  CHECK(faults_with(constant) == 1);
  CHECK(faults_with(later) == 1);
  CHECK(faults_with(nullptr) == 1);
}

}  // namespace
}  // namespace tenon
