#include <catch2/catch_test_macros.hpp>

#include "tenon/rewrite/rewriter.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

// `like` has the type of its operand, and so has `curious`, which also asks for facts.
class Settling : public toy::Toy {
 protected:
  Settling() {
    for (const bool asks : {false, true}) {
      const auto infer = [this, asks](const Node&, Inference& inference) {
        if (is_rewriting_) ++(asks ? curious_calls_ : like_calls_);
        if (asks) inference.contents(0);
        inference.SetOutput(0, inference.input(0));
      };
      registry().AddOperator(asks ? "curious" : "like",
                             {.inputs = {1, 1}, .outputs = {1, 1}, .infer = infer});
    }
    registry().AddPass("look", "", [this](Graph& graph, PassContext& pass) {
      if (edit_first_) edit_first_(graph);
      is_rewriting_ = true;
      absl::Status status = Rewrite(graph, pass, RewriteOptions());
      is_rewriting_ = false;
      return status;
    });
  }

  std::function<void(Graph&)> edit_first_;
  bool is_rewriting_ = false;
  int like_calls_ = 0;
  int curious_calls_ = 0;
};

TEST_CASE_METHOD(Settling, "Inference passes over a verified node that asks for no fact") {
  toy::Run(Read("graph (%p: f32[2]) { %a = like(%p)  %b = curious(%a)  return %b }"), "look,look");
  CHECK(like_calls_ == 0);
  CHECK(curious_calls_ == 2);
}

TEST_CASE_METHOD(Settling, "A settled node is inferred again once its operand is better known") {
  Module& module = Read(R"(graph (%p: f32[2]) {
      %a = like(%p)  %b = like(%a)  %c = like(%b)  return %c })");
  Graph& graph = module.main();
  const Type vague = context().TensorType(ElementType::kFloat32);
  for (Node& node : graph.Walk()) node.output().SetType(vague);
  toy::Run(module, "look");
  CHECK(ToString(graph.result().type()) == "f32[2]");
}

TEST_CASE_METHOD(Settling, "No node is taken for settled after an edit that was not verified") {
  Module& module = Read(R"(graph (%p: f32[*], %q: f32[2]) {
      %a = like(%p)  %b = like(%a)  return %b })");
  edit_first_ = [](Graph& graph) { graph.first()->SetInput(0, graph.argument(1)); };
  toy::Run(module, "look");
  CHECK(ToString(module.main().result().type()) == "f32[2]");
}

TEST_CASE_METHOD(Settling,
                 "A settled loop is inferred again once what it carries is better known") {
  Module& module = Read(R"(graph (%n: int, %p: f32[2]) {
      %a = like(%p)
      %b = loop(%n, %a) (%i, %q) { %r = like(%q)  yield %r }
      %c = if(%n) () { yield %b } () { %d = like(%b)  yield %d }
      return %c })");
  const Type vague = context().TensorType(ElementType::kFloat32);
  for (Node& node : module.main().Walk()) {
    node.output().SetType(vague);
    if (node.Is("loop")) node.child().argument(1).SetType(vague);
  }
  toy::Run(module, "look");
  CHECK(ToString(module.main().result().type()) == "f32[2]");
}

TEST_CASE_METHOD(Settling, "A loop whose body alone could be better known is not settled") {
  Module& module = Read(R"(graph (%n: int, %p: f32[2]) {
      %b = loop(%n, %p) (%i, %q) { %r = like(%q)  yield %p }
      return %b })");
  const Block& body = module.main().first()->child();
  const Type vague = context().TensorType(ElementType::kFloat32);
  body.argument(1).SetType(vague);
  body.first()->output().SetType(vague);
  toy::Run(module, "look");
  CHECK(ToString(body.first()->output().type()) == "f32[2]");
}

}  // namespace
}  // namespace tenon
