// Random edits, legal and not, on random nested graphs.

#include <catch2/catch_test_macros.hpp>

#include <random>
#include <set>

#include "tenon/passes/liveness.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"
#include "tests/core/analysis/random_editor.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

std::set<std::pair<uint32_t, std::string>> Summary(const std::vector<Violation>& violations) {
  std::set<std::pair<uint32_t, std::string>> summary;
  for (const Violation& violation : violations)
    summary.emplace(violation.node->id(), violation.invariant);
  return summary;
}

// Each operand slot is in its value's use list, and the lists hold nothing else.
bool UsesAgreeWithOperands(const Module& module) {
  int64_t unmatched = 0;
  const auto visit = [&unmatched](const Node& node) {
    unmatched += std::ssize(node.inputs()) - std::ranges::count(node.inputs(), nullptr);
    for (const Value& value : node.outputs()) {
      for (const Use& use : value.uses())
        unmatched -= use.user().input_slot(use.index()) == &value ? 1 : 1000;
    }
  };
  for (const Graph* graph : module.graphs()) {
    visit(graph->boundary());
    for (const Node& node : graph->Walk()) {
      visit(node);
      for (const Block& block : node.children()) visit(block.boundary());
    }
  }
  return unmatched == 0;
}

void ForbidMarkTwo(const Node& node, Checker& checker) {
  const auto is_two = [](const auto& holder) {
    const Attribute* mark = holder.annotations().Find("mark");
    return mark != nullptr && *mark == Attribute(2);
  };
  if (is_two(node) ||
      std::ranges::any_of(node.inputs(), [&](const Value* v) { return v && is_two(*v); })) {
    checker.Fail("it is marked 2, or reads a value that is");
  }
}

TEST_CASE("Verifying the changes finds what verifying everything finds, and rollback restores") {
  int valid = 0;
  int invalid = 0;
  int refused = 0;
  for (unsigned seed = 0; seed < 120; ++seed) {
    toy::Toy toy;
    toy.registry().AddInvariant({.name = "no-two", .check_node = ForbidMarkTwo, .always = true});
    Module module(toy.context());
    std::mt19937 random(seed);
    toy::BuildRandomProgram(module, random);
    RandomEditor editor(module, random);
    for (int round = 0; round < 25; ++round) {
      INFO("seed " << seed << ", round " << round);
      const std::string before = Print(module);
      const size_t steps = module.main().Analysis<Liveness>()->steps().size();
      Savepoint start(module);
      for (size_t edits = random() % 3; edits > 0; --edits) editor.Edit();
      {
        const std::string midway = Print(module);
        Savepoint trial(module);
        editor.Edit();
        editor.Edit();
        trial.Rollback();
        REQUIRE(Print(module) == midway);
      }
      editor.Edit();

      const std::vector<Violation> violations = Verify(module);
      INFO(Print(module));
      REQUIRE(Summary(VerifyChanges(start)) == Summary(violations));
      for (const Violation& violation : violations)
        REQUIRE_FALSE(Describe(violation).message.empty());
      ++(violations.empty() ? valid : invalid);
      if (violations.empty() && round % 2 == 0) continue;

      start.Rollback();
      REQUIRE(Print(module) == before);
      REQUIRE(UsesAgreeWithOperands(module));
      REQUIRE(Verify(module).empty());
      REQUIRE(module.main().Analysis<Liveness>()->steps().size() == steps);
    }
    refused += editor.refused();
  }
  CHECK(valid > 500);
  CHECK(invalid > 500);
  CHECK(refused > 100);
}

}  // namespace
}  // namespace tenon
