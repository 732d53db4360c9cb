#include <catch2/catch_test_macros.hpp>

#include "tenon/verify/verifier.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

// All have the type of their first operand, and refuse an int and a negative `k`. `sized` gives the
// size that its second operand holds, if that is constant.
class Accepting : public toy::Toy {
 protected:
  Accepting() {
    for (const std::string_view name : {"typed", "other", "sized"}) {
      const auto verify = [this](const Node& node, Checker& checker) {
        ++calls_;
        if (node.input().type().kind() == TypeKind::kInt || node.IntOr("k", 0) < 0) {
          checker.Fail("refused");
        }
      };
      const auto infer = [name](const Node&, Inference& inference) {
        const Tensor* size = name == "sized" ? inference.constant(1) : nullptr;
        const Type type = inference.input(0);
        inference.SetOutput(0, size != nullptr ? type.WithDims({{Dim(size->IntAt(0))}}) : type);
      };
      registry().AddOperator(name, {.inputs = {1, 2},
                                    .outputs = {1, 1},
                                    .hooks_read_only_types = name != "other",
                                    .verify = verify,
                                    .infer = infer});
    }
  }

  Graph& graph_ = Read("graph (%p: f32[2], %q: f32[3], %n: int) { return }").main();
  Builder builder_ = Builder::AtEnd(graph_);
  int calls_ = 0;
};

TEST_CASE_METHOD(Accepting, "Hooks that read only types see one of many like nodes") {
  for (const bool declares : {true, false}) {
    calls_ = 0;
    for (int i = 0; i < 10; ++i) {
      CHECK(builder_.Emit(declares ? "typed" : "other", {graph_.argument()}, {{"k", 1}})->type() ==
            graph_.argument().type());
    }
    CHECK(Verify(graph_.module()).empty());
    CHECK(calls_ == (declares ? 1 : 20));
  }
}

TEST_CASE_METHOD(Accepting, "A node that differs from an accepted one is judged for itself") {
  Value& p = graph_.argument(0);
  const auto is_refused = [&](const std::function<void(Node&)>& change) {
    Savepoint trial(graph_.module());
    change(builder_.Create("typed", {p}, {{"k", 1}}));
    const bool has_faults = !Verify(graph_.module()).empty();
    trial.Rollback();
    return has_faults;
  };
  CHECK_FALSE(is_refused([](Node&) {}));
  CHECK(is_refused([](Node& node) { node.SetAttribute("k", -1); }));
  CHECK(is_refused([&](Node& node) { node.SetInput(0, graph_.argument(2)); }));
  CHECK(is_refused([&](Node& node) { node.SetInput(0, graph_.argument(1)); }));
  CHECK(is_refused([&](Node& node) { node.SetInputs({p, nullptr, nullptr}); }));
  CHECK(is_refused([](Node& node) { node.AppendOutput({}); }));
  CHECK(is_refused([](Node& node) { node.AppendBlock(); }));
  CHECK(is_refused([&](Node& node) { node.output().SetDeclaredType(graph_.argument(1).type()); }));
}

TEST_CASE_METHOD(Accepting, "What a hook made of a constant is not taken for another's") {
  for (const int64_t size : {4, 5}) {
    const Operand result =
        builder_.Emit("sized", {graph_.argument(), builder_.Constant(Tensor::Scalar(size))});
    CHECK(result->type().dim(0) == size);
  }
}

}  // namespace
}  // namespace tenon
