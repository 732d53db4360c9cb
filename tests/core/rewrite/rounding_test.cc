#include <absl/strings/str_cat.h>
#include <catch2/catch_test_macros.hpp>

#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

// `rough` is what an inexact rule removes, `carry` hands a deviation on, `layer` is noisy, `divide`
// tells only what is near zero, and `mix` has no hooks, so it is a step.
class Inexactness : public toy::Toy {
 protected:
  Inexactness() {
    const auto add = [&](const char* name, Noise noise, Deviation sees) {
      registry().AddOperator(
          name, {.sensitivity = [=](const Node&, size_t, Deviation later) { return later | sees; },
                 .noise = [=](const Node&) { return noise; }});
    };
    add("rough", Noise::kIfFirst, Deviation::kNone);
    add("carry", Noise::kIfAny, Deviation::kNone);
    add("choose", Noise::kIfAll, Deviation::kNone);
    add("layer", Noise::kAlways, Deviation::kNone);
    add("divide", Noise::kIfAny, Deviation::kNearZero);
    rule_ = &registry()
                 .rules("peephole")
                 .Add("smooth", AnyOp("rough"), [](Match& m) { return &m.root().input(); })
                 .Inexact(Deviation::kLastBits);
  }

  // How often the rule fires. `%r` is the result of a `rough`.
  int64_t Fires(std::string_view nodes, std::string_view functions = "",
                const RunOptions& options = {}) {
    RunResult result = RunPasses(
        Read(absl::StrCat("graph (%x: float, %n: int) { ", nodes, "  return %y }\n", functions)),
        "peephole", options);
    REQUIRE(result.ok());
    return result.statistics.at(0).rules["smooth"].rewrites;
  }

  Rule* rule_;
};

TEST_CASE_METHOD(Inexactness, "An inexact rule fires where its deviation cannot matter") {
  CHECK(Fires("%r = rough(%x)  %y = carry(%r)") == 1);
  CHECK(Fires("%r = rough(%x)  %y = carry(%r)", "", {.exact = true}) == 0);
  CHECK(Fires("%r = rough(%x)  %y = mix(%r)") == 0);
  CHECK(Fires("%r = rough(%x)  %l = layer(%r)  %y = mix(%l)") == 1);
  CHECK(Fires("%r = rough(%x)  %y = divide(%r)") == 1);
  rule_->Inexact();
  CHECK(Fires("%r = rough(%x)  %y = divide(%r)") == 0);
}

TEST_CASE_METHOD(Inexactness, "A step is seen however far away it is") {
  std::string nodes = "%v0 = rough(%x)";
  for (int i = 0; i < 5000; ++i) absl::StrAppend(&nodes, "  %v", i + 1, " = carry(%v", i, ", %x)");
  CHECK(Fires(nodes + "  %y = mix(%v5000)") == 0);
  CHECK(Fires(nodes + "  %y = carry(%v5000)") == 1);
}

TEST_CASE_METHOD(Inexactness, "A noisy value may be rounded otherwise before a step") {
  const std::string before_step = "  %r = rough(%v)  %y = mix(%r)";
  CHECK(Fires("%l = layer(%x)  %v = carry(%x, %l)" + before_step) == 1);
  CHECK(Fires("%l = layer(%x)  %v = choose(%l, %l)" + before_step) == 1);
  CHECK(Fires("%l = layer(%x)  %v = choose(%x, %l)" + before_step) == 0);
  CHECK(Fires("%l = layer(%x)  %v = mix(%l)" + before_step) == 0);
  CHECK(Fires("%l = layer(%x)  %v = if(%n) () { yield %l } () { yield %l }" + before_step) == 1);
  CHECK(Fires("%l = layer(%x)  %v = if(%n) () { yield %l } () { yield %x }" + before_step) == 0);
  // The loop may make no trip.
  CHECK(Fires("%v = loop(%n, %x) (%i, %p) { %l = layer(%p)  yield %l }" + before_step) == 0);
  CHECK(Fires("%v = f(%x)" + before_step, "function f (%a) { %l = layer(%a)  return %l }") == 1);
}

TEST_CASE_METHOD(Inexactness, "A step is followed through blocks, lane by lane") {
  const std::string branch =
      "%a, %b = if(%n) () { %r = rough(%x)  yield %r, %x } () { yield %x, %x }  %c = mix(";
  CHECK(Fires(branch + "%a)  %y = carry(%b, %c)") == 0);
  CHECK(Fires(branch + "%b)  %y = carry(%a, %c)") == 1);
  // In the next trip, the step reads what this one has rounded.
  CHECK(Fires("%y = loop(%n, %x) (%i, %p) { %s = mix(%p)  %r = rough(%s)  yield %r }") == 0);
  const std::string shift = "%r = rough(%x)  %a, %b = loop(%n, %r, %x) (%i, %p, %q) { yield %p, ";
  CHECK(Fires(shift + "%p }  %y = mix(%b)") == 0);
  CHECK(Fires(shift + "%q }  %y = mix(%b)") == 1);
}

TEST_CASE_METHOD(Inexactness, "A step is followed into a function and out of it") {
  const std::string second = "function f (%a, %b) { %s = mix(%b)  %t = carry(%a, %s)  return %t }";
  CHECK(Fires("%r = rough(%x)  %y = f(%x, %r)", second) == 0);
  CHECK(Fires("%r = rough(%x)  %y = f(%r, %x)", second) == 1);
  const std::string rounds = "function f (%a) { %r = rough(%a)  return %r }";
  CHECK(Fires("%y = f(%x)", rounds) == 1);
  CHECK(Fires("%u = f(%x)  %v = f(%u)  %s = mix(%v)  %y = carry(%u, %s)", rounds) == 0);
}

TEST_CASE_METHOD(Inexactness, "The nodes that a rule makes are judged by where they lead") {
  registry().rules("peephole").Add("open", AnyOp("divide"), [](Match& m) {
    return m.Emit("carry", {m.Emit("rough", {m.root().input()})});
  });
  // The first `rough` has the analyses made before the new nodes are.
  const std::string nodes = "%r = rough(%x)  %d = divide(%x)  %s = ";
  CHECK(Fires(nodes + "mix(%d)  %y = carry(%r, %s)") == 1);
  CHECK(Fires(nodes + "carry(%d)  %y = carry(%r, %s)") == 2);
}

TEST_CASE_METHOD(Inexactness, "The first step of a model may be one that a rule makes") {
  registry().AddOperator(
      "harden", {.sensitivity = [](const Node&, size_t, Deviation later) { return later; }});
  registry().rules("peephole").Add("hardens", AnyOp("harden"), [](Match& m) {
    return m.Emit("mix", {m.Emit("rough", {m.root().input()})});
  });
  CHECK(Fires("%r = rough(%x)  %h = harden(%x)  %y = carry(%r, %h)") == 1);
  CHECK(Fires("%r = rough(%x)  %y = if(%n) () { %h = harden(%x)  yield %h } () { yield %r }") == 1);
}

TEST_CASE_METHOD(Inexactness, "A float that steers a branch reaches a step") {
  CHECK(Fires("%r = rough(%x)  %y = if(%r) () { yield %x } () { yield %x }") == 0);
  CHECK(Fires("%r = rough(%x)  %y = if(%n) () { yield %r } () { yield %x }") == 1);
}

}  // namespace
}  // namespace tenon
