// Seeded random programs, with an interpreter as the referee.

#include <catch2/catch_test_macros.hpp>

#include <algorithm>

#include "tenon/passes/liveness.h"
#include "tenon/passes/partition.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon::toy {
namespace {

std::vector<std::vector<int64_t>> Behaviour(const Module& module) {
  return {Interpret(module, 2, -1), Interpret(module, -3, 5), Interpret(module, 0, 1)};
}

TEST_CASE_METHOD(Toy, "the generic passes keep a program's meaning, in any order", "[property]") {
  unsigned seed = 0;
  registry().AddPass("random-parts", "", [&](Module& module) {
    std::mt19937 random(seed);
    return Partition(module.main(), [&](const Node&) { return random() % 3 != 0; }).status();
  });
  for (; seed < 150; ++seed) {
    std::mt19937 random(seed);
    Module module(context());
    BuildRandomProgram(module, random);
    const auto expected = Behaviour(module);
    std::vector<std::string> passes = {"dce",
                                       "cse",
                                       "lower-tuples",
                                       "fold",
                                       "unroll-loops",
                                       "hoist-invariants",
                                       "random-parts",
                                       "inline-functions",
                                       "legalize{illegal=[sub]}"};
    std::shuffle(passes.begin(), passes.end(), random);
    for (const std::string& pass : passes) {
      INFO("seed " << seed << ", " << pass << " on\n" << Print(module));
      Run(module, pass);
      REQUIRE(Behaviour(module) == expected);
      if (pass == "cse" || pass == "lower-tuples" || pass == "dce") {
        REQUIRE(Run(module, pass).statistics.at(0).edits == 0);
      }
    }
  }
}

TEST_CASE_METHOD(Toy, "no two parts of a block could be one", "[property]") {
  size_t pairs = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    Module module(context());
    BuildRandomProgram(module, random);
    const auto parts = FindParts(module.main(), [&](const Node&) { return random() % 2 == 0; });
    for (size_t i = 1; i < parts.size(); ++i) {
      if (&parts[i - 1][0]->block() != &parts[i][0]->block()) continue;
      std::vector<Node*> both = parts[i - 1];
      both.insert(both.end(), parts[i].begin(), parts[i].end());
      INFO("seed " << seed);
      REQUIRE(absl::IsFailedPrecondition(Outline(both, "both").status()));
      ++pairs;
    }
  }
  CHECK(pairs > 60);
}

TEST_CASE_METHOD(Toy, "nested savepoints undo surgery, annotations and analyses", "[property]") {
  constexpr Annotation<int64_t> kMark{"mark"};
  int outlined = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    Module module(context());
    BuildRandomProgram(module, random);
    const auto expected = Behaviour(module);
    const auto edit = [&](const std::string& name) {
      const std::vector<Node*> all = module.main().Walk().ToVector();
      Node& start = *all[random() % all.size()];
      kMark.Set(start, seed);
      if (start.callee() != nullptr) {
        REQUIRE(InlineCall(start).ok());
        return;
      }
      std::vector<Node*> nodes = {&start};
      for (Node* next = start.next(); next != nullptr && nodes.size() < 4; next = next->next()) {
        if (random() % 2 == 0) nodes.push_back(next);
      }
      outlined += Outline(nodes, std::string_view(name)).ok() ? 1 : 0;
    };
    const std::function<void(const std::string&)> trial = [&](const std::string& name) {
      const std::string text = Print(module);
      const std::vector<const Node*> steps = module.main().Analysis<Liveness>()->steps();
      Savepoint savepoint(module);
      for (const char* step : {"a", "b"}) {
        edit(name + step);
        REQUIRE(VerifyChanges(savepoint).empty());
        REQUIRE(Verify(module).empty());
        REQUIRE(Behaviour(module) == expected);
        REQUIRE(module.main().Analysis<Liveness>()->steps() == Liveness(module.main()).steps());
        if (name.size() < 3) trial(name + step);
      }
      if (name.size() > 1 && random() % 2 == 0) return;
      savepoint.Rollback();
      REQUIRE(Print(module) == text);
      REQUIRE(module.main().Analysis<Liveness>()->steps() == steps);
    };
    trial("f");
  }
  CHECK(outlined > 300);
}

}  // namespace
}  // namespace tenon::toy
