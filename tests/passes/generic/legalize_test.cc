#include "tenon/passes/legalize.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tenon/text/text.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon::toy {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr Var x{"x"}, y{"y"};

std::string Operators(const Module& module) {
  std::string names;
  for (const Node& node : module.main().Walk()) names += ToString(node.name()) + " ";
  return names;
}

TEST_CASE_METHOD(Toy, "legalize expands definitions until all is legal", "[legalize]") {
  constexpr const char* kText = R"(graph (%x: int) {
      %y = scope() () { %t = twice(%x)  yield %t }
      return %y })";
  Module& module = Read(kText);
  Run(module, "legalize{legal=[add,neg,scope]}");
  CHECK(Operators(module) == "scope neg neg add ");
  ExpectUnchanged("legalize{illegal=[sub],record=false}", kText);
}

TEST_CASE_METHOD(Toy, "legalize inlines only the functions that it must", "[legalize]") {
  Module& module = Read(R"(graph (%x: int) { %a = outer(%x)  %b = fine(%a)  return %b }
    function outer (%p) { %q = inner(%p)  return %q }
    function inner (%p) { %q = sub(%p, %p)  return %q }
    function fine (%p) { %q = neg(%p)  return %q })");
  Run(module, "legalize{illegal=[sub]}");
  CHECK(Operators(module) == "neg add fine ");
  CHECK(module.functions().size() == 1);
}

TEST_CASE_METHOD(Toy, "legalize lists all that stays illegal, with locations", "[legalize]") {
  constexpr const char* kText = R"(graph (%x: int) {
      %a = mix(%x) loc("m.py":1)  %b = mix(%a) loc("m.py":2)  %c = sub(%x, %b) loc("m.py":3)
      return %c })";
  const std::string errors = Refusal("legalize{legal=[add]}", kText);
  CHECK_THAT(errors, ContainsSubstring("mix is illegal for the target (2 nodes)") &&
                         ContainsSubstring("m.py:1") && ContainsSubstring("also at m.py:2"));
  CHECK_THAT(errors, ContainsSubstring("neg is illegal") && ContainsSubstring("m.py:3") &&
                         ContainsSubstring("from the definition of sub"));
  Module& module = Read(kText);
  CHECK_THAT(Messages(Run(module, "legalize{illegal=[mix,sub,sbu],partly=true}")),
             ContainsSubstring("no operator is called 'sbu'"));
  CHECK(Operators(module) == "mix mix neg add ");
}

TEST_CASE_METHOD(Toy, "later fusions respect the target", "[legalize]") {
  registry().rules("simplify").Add("fuse-sub", Op("add", x, Op("neg", y)), [](Match& m) {
    return m.Emit("sub", {m[x], m[y]});
  });
  Module& module = Read("graph (%x: int, %y: int) { %r = sub(%x, %y)  return %r }");
  Run(module, "legalize{illegal=[sub],record=false},simplify");
  CHECK(Operators(module) == "neg add ");
  Run(module, "simplify");
  CHECK(Operators(module) == "sub ");
  Run(module, "legalize{legal=[add,neg]}");
  Run(module, "simplify");
  CHECK(Operators(module) == "neg add ");
}

TEST_CASE_METHOD(Toy, "rules and definitions take turns, on illegal nodes only", "[legalize]") {
  RuleSet rules;
  rules.Add("lower-mix", Op("mix", x), [](Match& m) { return m.Emit("twice", {m[x]}); });
  rules.Add("lower-neg", Op("neg", x), [](Match& m) { return m.Emit("view", {m[x]}); });
  rules.Add("lower-add", Op("add", x, y), [](Match& m) { return m[x]; });
  Target target{.is_legal = [](const Node& node) { return node.Is("add") || node.Is("view"); },
                .rules = {&rules}};
  registry().AddPass("lower", "", [&](Graph& graph, PassContext& context) {
    return LegalizePartly(graph, context, target);
  });
  constexpr const char* kText = "graph (%x: int) { %r = mix(%x)  return %r }";
  Module& module = Read(kText);
  Run(module, "lower");
  CHECK(Operators(module) == "view view add ");

  target.should_expand = [](const Node& node) { return !node.Is("sub"); };
  Module& limited = Read(kText);
  Run(limited, "lower");
  CHECK(Operators(limited) == "view sub ");
}

TEST_CASE_METHOD(Toy, "a definition that never ends fails the pass", "[legalize]") {
  registry().AddOperator("again", {.expand = [](const Node&, Builder& builder) {
                           return std::vector<Value*>{builder.Emit("again", {})};
                         }});
  const RunResult result =
      RunPasses(Read("graph () { %r = again()  return %r }"), "legalize{legal=[add]}");
  CHECK_THAT(Messages(result), ContainsSubstring("last expanded again"));
}

TEST_CASE_METHOD(Toy, "a type conversion leaves casts only at the edges", "[legalize]") {
  const auto is_wide = [](Type type) { return type.element_type() == ElementType::kFloat64; };
  Target target;
  target.is_legal = [=](const Node& node) {
    return node.Is("cast") || node.Is("print") || !is_wide(node.output().type());
  };
  target.conversions.push_back(
      {[=](Type type) {
         return is_wide(type) ? std::optional(type.WithElementType(ElementType::kFloat32))
                              : std::nullopt;
       },
       [](Builder& builder, Value& value, Type to) {
         return &builder.Create("cast", {value}, {}, to).output();
       }});
  registry()
      .AddPass("narrow", "",
               [&](Graph& graph, PassContext& context) { return Legalize(graph, context, target); })
      .ChangesInterface();
  constexpr const char* kText = R"(graph (%n: int, %x: f64[2]) {
      %a = add(%x, %x)
      %b = loop(%n, %a) (%i, %p) { %q = sub(%p, %x)  yield %q }
      %c = neg(%b)  return %c: f64[2] })";
  Module& module = Read(kText);
  Run(module, "narrow");
  CHECK(Operators(module) == "cast add loop sub neg cast ");
  CHECK(is_wide(module.main().result().type()));

  target.convert_interface = true;
  Expect("narrow", kText, R"(graph (%n: int, %x: f32[2]) {
      %a = add(%x, %x)
      %b = loop(%n, %a) (%i, %p) { %q = sub(%p, %x)  yield %q }
      %c = neg(%b)  return %c: f32[2] })");
  CHECK_THAT(Refusal("narrow", "graph () { %k = const() {value = f64[]{1}}  print(%k)  return }"),
             ContainsSubstring("const is illegal"));
}

}  // namespace
}  // namespace tenon::toy
