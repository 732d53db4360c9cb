#include <catch2/catch_test_macros.hpp>

#include "tenon/ir/mutable_values.h"
#include "tenon/text/text.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

using toy::Named;
using toy::Toy;

constexpr std::string_view kNested = R"(graph (%x: int) {
  %a = neg(%x) loc("first", "model.py":3)
  %b = if(%a) () {
    %c = neg(%a)
    yield %c
  } () {
    yield %x
  }
  %d = add(%a, %b)
  return %d
})";

std::string Outputs(NodeWalk&& walk) {
  std::string names;
  for (const Node& node : walk) names += node.output().name();
  return names;
}

TEST_CASE_METHOD(Toy, "A walk visits each node before those nested in it") {
  const Graph& graph = Read(kNested).main();
  CHECK(Outputs(graph.Walk()) == "abcd");
  CHECK(Outputs(graph.nodes()) == "abd");
  CHECK(Outputs(graph.Walk("neg")) == "ac");
  CHECK(Outputs(graph.Walk("never_made")).empty());
}

TEST_CASE_METHOD(Toy, "A module may have any operator that a node has had") {
  Module& module = Read(kNested);
  CHECK(module.MayHave("neg"));
  CHECK_FALSE(module.MayHave("never_made"));
  Builder::AtEnd(module.main()).Emit("sub", {module.main().argument(), module.main().argument()});
  CHECK(module.MayHave("sub"));
}

TEST_CASE_METHOD(Toy, "AnyUse sees nested users and block results") {
  const Graph& graph = Read(kNested).main();
  CHECK(graph.argument().AnyUse([](const Use& use) { return use.user().is_boundary(); }));
  const Value& a = graph.first()->output();
  CHECK(a.AnyUse([](const Use& use) { return use.user().Is("neg"); }));
  CHECK_FALSE(a.AnyUse([](const Use& use) { return use.user().is_boundary(); }));
}

TEST_CASE_METHOD(Toy, "A walk survives inserting, erasing and moving") {
  Graph& graph = Read(kNested).main();
  Node& last = *graph.last();
  std::string seen;
  for (Node& node : graph.Walk()) {
    seen += node.output().name();
    Builder::After(node).Emit("neg", {graph.argument()});
    if (node.Is("if")) node.Erase();
    if (seen == "a") last.MoveBefore(node);
  }
  CHECK(seen == "abd");
}

TEST_CASE_METHOD(Toy, "Order stays right when many nodes go into one gap") {
  Graph& graph = Read(kNested).main();
  Node& fixed = *graph.last();
  Node* newest = &fixed;
  for (int i = 0; i < 20'000; ++i) {
    Builder builder =
        i % 3 == 0 ? Builder::AtStart(graph) : Builder::Before(i % 3 == 1 ? fixed : *newest);
    newest = &builder.Create("mix", {});
  }
  int out_of_order = 0;
  for (const Node& node : graph.nodes()) {
    out_of_order += !node.IsBefore(node.next() != nullptr ? *node.next() : graph.boundary());
  }
  CHECK(out_of_order == 0);
}

TEST_CASE_METHOD(Toy, "Operands and outputs grow and shrink in place") {
  Graph& graph = Read(kNested).main();
  Value& x = graph.argument();
  Node& node = Builder::AtEnd(graph).Create("mix", {Named(graph, "d")});
  Value& first = node.output();
  for (int i = 0; i < 40; ++i) {
    node.InsertInput(0, i % 2 == 0 ? &x : nullptr);
    node.InsertOutput(0, x.type());
  }
  node.EraseInput(0);
  CHECK(first.index() == 40);
  CHECK(&node.input(39) == &Named(graph, "d"));
  CHECK(std::ranges::count_if(x.uses(), [&](const Use& use) {
          return &use.user() == &node && &node.input(use.index()) == &x;
        }) == 20);
}

TEST_CASE_METHOD(Toy, "Misuse throws, and names the caller's line") {
  Graph& graph = Read(kNested).main();
  Node& first = *graph.first();
  Node& branch = *first.next();
  uint32_t line = 0;
  try {
    first.input(1);
  } catch (const IrError& error) {
    line = error.where().line();
  }
  CHECK(line == __LINE__ - 4);
  CHECK_THROWS_AS(branch.MoveBefore(*branch.child().first()), IrError);
  CHECK_THROWS_AS(first.IsBefore(*branch.child().first()), IrError);
  CHECK_THROWS_AS(first.SetInput(0, Read(kNested).main().argument()), IrError);
  CHECK_THROWS_AS(first.ReplaceWith({}), IrError);
  CHECK_THROWS_AS(first.attribute("missing"), IrError);
  CHECK_THROWS_AS(graph.boundary().Erase(), IrError);
  Node& inner = *branch.child().first();
  Value& gone = branch.output();
  branch.Erase();
  CHECK_THROWS_AS(inner.input(), IrError);
  CHECK_THROWS_AS(branch.Erase(), IrError);
  CHECK_THROWS_AS(first.SetInput(0, gone), IrError);
}

TEST_CASE_METHOD(Toy, "A new node is inferred, and inherits a location") {
  Graph& graph = Read(kNested).main();
  Builder builder = Builder::After(*graph.first());
  const Value& sum = builder.Emit("add", {builder.Constant(1), graph.argument()});
  CHECK(ToString(sum.type()) == "int");
  CHECK(ToString(sum.producer()->location()) == "'first' at model.py:3");
}

TEST_CASE_METHOD(Toy, "An operator's definition follows the graph's opset") {
  registry().AddOperator("npu::op", {.inputs = {1, 1}}, 1);
  registry().AddOperator("npu::op", {.inputs = {2, 2}}, 5);
  CHECK(context().GetOperator("npu::op", 4).def.inputs.min == 1);
  CHECK(context().GetOperator("npu::op", 0).def.inputs.min == 2);
  CHECK(context().GetOperator("npu::other", 1).def.effects == Effects::kObservable);
  CHECK_THROWS_AS(registry().AddOperator("npu::op", {}, 5), IrError);
}

TEST_CASE_METHOD(Toy,
                 "Annotations survive cloning, and follow a replacement if their key says so") {
  constexpr Annotation<int64_t> kFollows{"follows"};
  constexpr Annotation<std::string> kStays{"stays"};
  registry().AddAnnotation(kFollows.key, {.follows_replacement = true});
  Module& module = Read(kNested);
  Value& a = Named(module.main(), "a");
  kFollows.Set(a, 7);
  kStays.Set(a, "here");
  kStays.Set(module, "everywhere");
  const std::unique_ptr<Module> copy = Clone(module);
  CHECK(Print(*copy) == Print(module));
  CHECK(kStays.Get(Named(copy->main(), "a")) == "here");

  Value& x = module.main().argument();
  a.ReplaceAllUsesWith(x);
  CHECK(kFollows.Get(x) == 7);
  CHECK_FALSE(kStays.Get(x));
}

TEST_CASE_METHOD(Toy, "An analysis is cached until an edit or a rollback") {
  struct Size {
    explicit Size(const Graph& graph) : nodes(graph.Walk().ToVector().size()) {}
    size_t nodes;
  };
  Module& module = Read(kNested);
  const auto first = module.main().Analysis<Size>();
  CHECK(module.main().Analysis<Size>() == first);
  Savepoint savepoint(module);
  Builder::AtEnd(module.main()).Create("mix", {});
  CHECK(module.main().Analysis<Size>()->nodes == first->nodes + 1);
  savepoint.Rollback();
  CHECK(module.main().Analysis<Size>()->nodes == first->nodes);
}

TEST_CASE_METHOD(Toy, "A write through a view makes its base mutable, and nothing else") {
  const Graph& graph = Read(R"(graph (%x: f32[2]) {
    %base = neg(%x)
    %other = neg(%x)
    %v = view(%base)
    store(%v, %other)
    return %base
  })")
                           .main();
  const MutableValues values(graph);
  CHECK(values.Contains(Named(graph, "base")));
  CHECK_FALSE(values.Touches(*Named(graph, "other").producer()));
}

}  // namespace
}  // namespace tenon
