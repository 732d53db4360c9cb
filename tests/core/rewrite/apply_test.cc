#include "tenon/rewrite/apply.h"

#include <catch2/catch_test_macros.hpp>

#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

class Applying : public toy::Toy {
 protected:
  // The pass "last" tries the rule at the last node only.
  void AddPassOf(const Pattern& pattern, const std::function<Replacement(Match&)>& rewrite) {
    const Rule& rule = rules_.Add("mine", pattern, rewrite);
    registry().AddPass("last", "", [&rule](Graph& graph, PassContext& pass) {
      if (graph.last() == nullptr) return;
      Node& root = *graph.last();
      ApplyRule(rule, root, ShapeFacts(), pass,
                [&](const Replacement& replacement) { root.ReplaceWith(replacement.values()); });
    });
  }

 private:
  RuleSet rules_;
};

TEST_CASE_METHOD(Applying, "ApplyRule rewrites one place, and erases what that leaves unused") {
  static constexpr Var kOperand{"operand"};
  AddPassOf(Op("neg", Op("neg", kOperand)), [](Match& m) { return m[kOperand]; });
  Expect("last",
         "graph (%p: int) { %a = neg(%p)  %b = neg(%a)  %c = add(%b, %b)  %d = neg(%c)  "
         "%e = neg(%d)  %f = add(%e, %e)  %g = neg(%f)  %h = neg(%g)  return %h as \"y\" }",
         "graph (%p: int) { %a = neg(%p)  %b = neg(%a)  %c = add(%b, %b)  %d = neg(%c)  "
         "%e = neg(%d)  %f = add(%e, %e)  return %f as \"y\" }");
}

TEST_CASE_METHOD(Applying, "ApplyRule undoes what a rule built before it declined") {
  int tries = 0;
  AddPassOf(AnyOp("neg"), [&](Match& m) {
    ++tries;
    m.Emit("twice", {m.root().input()});
    return nullptr;
  });
  ExpectUnchanged("last", "graph (%p: int) { %a = neg(%p)  return %a }");
  CHECK(tries == 1);
}

TEST_CASE_METHOD(Applying, "ApplyRule matches an operator that has no definition by its name") {
  AddPassOf(AnyOp("acme::Copy"), [](Match& m) { return Replacement(m.root().input()); });
  ExpectUnchanged("last", "graph (%p: int) { %a = acme::Other(%p)  return %a }");
  Expect("last", "graph (%p: int) { %a = acme::Copy(%p)  return %a as \"y\" }",
         "graph (%p: int) { return %p as \"y\" }");
}

}  // namespace
}  // namespace tenon
