// Misuse of the IR names the author's line, and a walk of uses never skips a user in silence.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <set>

#include "tenon/ir/journal.h"
#include "tenon/verify/verifier.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

// `misuse` must be written on the line of the call.
template <class Misuse>
bool BlamesThisLine(const Misuse& misuse, Caller at = Caller::current()) {
  try {
    misuse();
  } catch (const IrError& error) {
    return error.where().line() == at.line() &&
           std::string_view(error.where().file_name()) == at.file_name();
  }
  return false;
}

class Misused : public toy::Toy {
 protected:
  // Unknown operators take any operands.
  Node& Reader(Operands operands) {
    return Builder::AtEnd(graph_).Create("test::read", operands, {}, 1);
  }

  Module built_{context()};
  Graph& graph_ = built_.main();
  Value& x_ = graph_.AddInput("x", Type());
  Value& y_ = graph_.AddInput("y", Type());
};

TEST_CASE_METHOD(Misused, "Each accessor of an erased node or block blames its caller") {
  Node& node = Reader({x_});
  Block& block = node.AppendBlock();
  block.AppendResult(block.AppendArgument(Type()));
  node.Erase();
  CHECK(BlamesThisLine([&] { node.input(); }));
  CHECK(BlamesThisLine([&] { node.output(); }));
  CHECK(BlamesThisLine([&] { node.child(); }));
  CHECK(BlamesThisLine([&] { node.optional_input(0); }));
  CHECK(BlamesThisLine([&] { *node.inputs().begin(); }));
  CHECK(BlamesThisLine([&] { *node.outputs().begin(); }));
  CHECK(BlamesThisLine([&] { node.children().ToVector(); }));
  CHECK(BlamesThisLine([&] { node.SetOperator("test::other"); }));
  CHECK(BlamesThisLine([&] { block.argument(); }));
  CHECK(BlamesThisLine([&] { block.result(); }));
  CHECK(BlamesThisLine([&] { *block.arguments().begin(); }));
  CHECK(BlamesThisLine([&] { *block.results().begin(); }));
  CHECK(BlamesThisLine([&] { block.nodes(); }));
  CHECK(BlamesThisLine([&] { block.Walk(); }));
  CHECK(BlamesThisLine([&] { block.Walk("test::read"); }));
}

TEST_CASE_METHOD(Misused, "Sizes, tensors, types and absent operands blame their caller") {
  const Tensor none;
  const std::vector<double> huge = {1e30};
  CHECK(BlamesThisLine([&] { context().Symbol("n").number(); }));
  CHECK(BlamesThisLine([&] { none.shape(); }));
  CHECK(BlamesThisLine([&] { none.rank(); }));
  CHECK(BlamesThisLine([&] { none.size(); }));
  CHECK(BlamesThisLine([&] { none.bytes(); }));
  CHECK(BlamesThisLine([&] { none.data<float>(); }));
  CHECK(BlamesThisLine([&] { none.IntAt(0); }));
  CHECK(BlamesThisLine([&] { none.ToDoubles(); }));
  CHECK(BlamesThisLine([&] { Tensor::Of<float>({2}, {1.0F}); }));
  CHECK(BlamesThisLine([&] { Tensor::Allocate(ElementType::kInt8, {-1}); }));
  CHECK(BlamesThisLine([&] { Tensor::Strings({2}, {"one"}); }));
  CHECK(BlamesThisLine([&] { Tensor::FromDoubles(ElementType::kInt64, {1}, huge); }));
  CHECK(BlamesThisLine([&] { context().SimpleType(TypeKind::kList); }));
  CHECK(BlamesThisLine([&] { context().SparseTensorType(Type()); }));
  CHECK(BlamesThisLine([&] { Operand(x_.producer() ? &x_ : nullptr)->type(); }));
}

TEST_CASE_METHOD(Misused, "A walk of uses visits each user though the body edits all of one") {
  const std::set<Node*> users = {&Reader({x_}), &Reader({x_, x_}), &Reader({x_, y_, x_, x_}),
                                 &Reader({x_, x_})};
  std::set<Node*> visited;
  SECTION("by redirecting") {
    for (const Use& use : x_.uses()) {
      Node& user = use.user();
      visited.insert(&user);
      for (size_t i = 0; i < user.num_inputs(); ++i) user.SetInput(i, y_);
    }
  }
  SECTION("by erasing") {
    for (const Use& use : x_.uses()) {
      visited.insert(&use.user());
      use.user().Erase();
    }
  }
  CHECK(visited == users);
  CHECK_FALSE(x_.has_uses());
}

TEST_CASE_METHOD(Misused, "A walk of uses does not visit those that its body adds") {
  Reader({x_, x_});
  Reader({x_});
  int visits = 0;
  for (const Use& use : x_.uses()) {
    ++visits;
    use.user().SetInput(use.index(), Builder::Before(use.user()).Emit("test::copy", {x_}));
  }
  CHECK(visits == 3);
}

TEST_CASE_METHOD(Misused, "A walk of uses that would lose its place throws") {
  Reader({x_});
  Node& middle = Reader({x_});
  Reader({x_});
  // clang-format off
  CHECK(BlamesThisLine([&] { for ([[maybe_unused]] Use& u : x_.uses()) middle.SetInput(0, y_); }));
  // clang-format on
}

TEST_CASE_METHOD(Misused, "A node's operator changes in place, and changes back") {
  registry().AddOperator("test::unary", {.inputs = {1, 1}});
  Node& node = Reader({x_, y_});
  Savepoint start(built_);
  const uint32_t line = __LINE__ + 1;
  node.SetOperator("test::unary");
  CHECK(node.Is("test::unary"));
  const std::vector<Violation> faults = VerifyChanges(start);
  REQUIRE(faults.size() == 1);
  CHECK(faults[0].invariant == "arity");
  CHECK(Blame(faults[0], start.edits())->where().line() == line);
  start.Rollback();
  CHECK(node.Is("test::read"));
}

}  // namespace
}  // namespace tenon
