// What a node keeps beside itself, and what in lists, must not show.

#include <catch2/catch_test_macros.hpp>

#include "tenon/text/text.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

using toy::Toy;

void CheckSlots(const Node& node, const std::vector<Value*>& inputs) {
  REQUIRE(node.inputs().ToVector() == inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    REQUIRE(inputs[i]->has_one_use());
    CHECK(&inputs[i]->uses().begin()->user() == &node);
    CHECK(inputs[i]->uses().begin()->index() == i);
  }
  for (size_t i = 0; i < node.num_outputs(); ++i) {
    CHECK(node.output(i).index() == i);
    CHECK(&node.output(i).block() == &node.block());
    CHECK(node.output(i).producer() == (node.is_boundary() ? nullptr : &node));
  }
}

TEST_CASE_METHOD(Toy, "Slots know their node, however many there are and were") {
  for (size_t count = 0; count <= 5; ++count) {
    Module& module = Read("graph () {  return }");
    Builder builder = Builder::AtEnd(module.main());
    const auto fresh = [&] { return builder.Constant(0).get(); };
    std::vector<Value*> first(count);
    std::ranges::generate(first, fresh);
    Node& node = builder.Create("mix", first, {{"n", count}}, count);
    const std::string before = Print(module);

    Savepoint start(module);
    std::vector<Value*> inputs = first;
    for (int step = 0; step < 5; ++step) {
      inputs.insert(inputs.begin(), fresh());
      node.InsertInput(0, inputs[0]);
      node.InsertOutput(0, {});
      CheckSlots(node, inputs);
    }
    while (!inputs.empty()) {
      inputs.erase(inputs.begin());
      node.EraseInput(0);
      node.EraseOutput(0);
      CheckSlots(node, inputs);
    }
    start.Rollback();
    CheckSlots(node, first);
    CHECK(Print(module) == before);
  }
}

TEST_CASE_METHOD(Toy, "A block's results outgrow the room beside it") {
  Graph& graph = Read("graph () {  return }").main();
  std::vector<Value*> results;
  for (int i = 0; i < 5; ++i) {
    results.insert(results.begin(), &graph.AppendArgument({}));
    graph.InsertResult(0, *results.front());
    CheckSlots(graph.boundary(), results);
  }
}

TEST_CASE_METHOD(Toy, "A new node has the opset that a rollback restored") {
  Module& module = Read(R"(graph opsets {"" = 3} () {  return })");
  Builder builder = Builder::AtEnd(module.main());
  Savepoint start(module);
  module.main().SetOpset("", 4);
  CHECK(builder.Create("mix", {}).op().version == 4);
  start.Rollback();
  CHECK(builder.Create("mix", {}).op().version == 3);
}

TEST_CASE_METHOD(Toy, "A journal of many megabytes rolls back") {
  Module& module = Read("graph (%x: int) {  return %x }");
  const std::string before = Print(module);
  Graph& graph = module.main();
  Savepoint start(module);
  for (int i = 0; i < 100'000; ++i) {
    graph.SetResult(0, Builder::AtEnd(graph).Emit("neg", {graph.result()}));
  }
  CHECK(start.edits().size() == 200'000);
  start.Rollback();
  CHECK(Print(module) == before);
}

}  // namespace
}  // namespace tenon
