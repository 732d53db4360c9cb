#include <catch2/catch_test_macros.hpp>

#include <random>

#include "lib/core/rewrite/matcher.h"
#include "lib/core/rewrite/user_search.h"
#include "tenon/rewrite/rewriter.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

constexpr OpName kTreeOperators[] = {"add", "sub", "neg", "mix"};

Pattern DrawOperand(std::mt19937& random, int depth);

Pattern DrawOperator(std::mt19937& random, int depth) {
  if (random() % 5 == 0) return AnyOf({DrawOperator(random, depth), DrawOperator(random, depth)});
  std::vector<Pattern> operands;
  for (size_t count = random() % 3; count > 0; --count) {
    operands.push_back(DrawOperand(random, depth - 1));
  }
  if (random() % 2 == 0) operands.push_back(Rest());
  return OpWith(kTreeOperators[random() % 4], std::move(operands));
}

Pattern DrawOperand(std::mt19937& random, int depth) {
  constexpr Var kVariables[] = {Var("a"), Var("b"), Var("c"), Var("d")};
  const Var variable = kVariables[random() % 4];
  switch (random() % (depth > 0 ? 6 : 3)) {
    case 0:
      return Const(variable);
    case 1:
      return variable;
    case 2:
      return Maybe(DrawOperand(random, depth));
    default:
      return DrawOperator(random, depth);
  }
}

void DrawNodes(Graph& graph, std::mt19937& random) {
  std::vector<Value*> values = {&graph.argument()};
  Builder builder = Builder::AtEnd(graph);
  for (int i = 0; i < 100; ++i) {
    const OpName& op = kTreeOperators[random() % 4];
    std::vector<Value*> operands(op == "neg" ? 1 : op == "mix" ? 1 + random() % 6 : 2);
    for (Value*& operand : operands) {
      operand = random() % 5 == 0 ? builder.Constant(i).get() : values[random() % values.size()];
    }
    if (op == "mix" && random() % 3 == 0) operands[random() % operands.size()] = nullptr;
    values.push_back(&builder.Create(op, operands, {}, graph.argument().type()).output());
  }
}

// A run that explains a rule tries each one on each node.
TEST_CASE_METHOD(toy::Toy, "Sharing tests between patterns loses no match", "[property]") {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  std::vector<std::pair<int, uint32_t>> matches;
  RuleSet rules;
  for (int i = 0; i < 400; ++i) {
    rules.Add("drawn" + std::to_string(i), DrawOperator(random, 6), [&matches, i](Match& m) {
      matches.emplace_back(i, m.root().id());
      return nullptr;
    });
  }
  registry().AddPass("draws", "",
                     [&](Graph& graph, PassContext& pass) { return Rewrite(graph, pass, rules); });
  Module& module = Read("graph (%p: int) { return }");
  DrawNodes(module.main(), random);

  REQUIRE(RunPasses(module, "draws", {.explain = {"draws/drawn0"}}).ok());
  const auto of_all_attempts = std::exchange(matches, {});
  REQUIRE(RunPasses(module, "draws").ok());
  CHECK(of_all_attempts.size() > 1000);
  CHECK(matches == of_all_attempts);
}

TEST_CASE_METHOD(toy::Toy, "Both matchers find the same ways in one order", "[property]") {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  Module& module = Read("graph (%p: int) { return }");
  DrawNodes(module.main(), random);
  UserSearch search(module.node_id_limit());
  std::vector<std::pair<std::string_view, const Value*>> found;
  const auto note = [&found](const WholeMatch& match) {
    for (const detail::Binding& binding : match.bindings) {
      found.emplace_back(binding.name, binding.value);
    }
    found.emplace_back("", nullptr);
    return false;
  };
  size_t count = 0;
  for (int i = 0; i < 400; ++i) {
    const Pattern pattern = DrawOperator(random, 6);
    for (Node& node : module.main().Walk()) ForEachMatch(pattern, node, search, nullptr, note);
    const auto in_general = std::exchange(found, {});
    for (Node& node : module.main().Walk()) ForEachPlainMatch(pattern, node, note);
    count += found.size();
    REQUIRE((std::exchange(found, {}) == in_general));
  }
  CHECK(count > 1000);
}

}  // namespace
}  // namespace tenon
