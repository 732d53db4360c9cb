// Symbolic inference, and the folds that it feeds, on a dialect of three shape operators.

#include "tenon/shape/inference.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tenon/text/text.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

using Catch::Matchers::ContainsSubstring;
using toy::Messages;
using toy::Named;

void InferSize(const Node&, Inference& in) {
  in.SetOutput(0, in.context().TensorType(ElementType::kInt64, {}));
  in.SetContents(0, {in.input(0).num_elements()});
}

void InferZeros(const Node&, Inference& in) {
  const std::optional<Contents> size = in.contents(0);
  in.SetOutput(0, in.context().TensorType(ElementType::kFloat32, {size ? size->at(0) : Dim()}));
}

void FoldZeros(const Node&, Folding& folding) {
  const int64_t size = folding.input(0).AsTensor().IntAt(0);
  if (size == 13) return folding.Undefined("13 is unlucky");
  if (folding.Spend(4 * size, size)) folding.SetOutput(0, Tensor::Vector(std::vector<float>(size)));
}

void InferJoin(const Node&, Inference& in) {
  if (!in.input(0).has_rank() || !in.input(1).has_rank()) return;
  in.SetOutput(0, in.input(0).WithDims(std::vector{in.input(0).dim(0) + in.input(1).dim(0)}));
}

class Inferring : public toy::Toy {
 protected:
  Inferring() {
    registry().AddOperator("size", {.infer = InferSize});
    registry().AddOperator("zeros", {.infer = InferZeros, .fold = FoldZeros});
    registry().AddOperator("join", {.infer = InferJoin});
    registry().AddOperator("first", {.infer = [](const Node&, Inference& in) {
                             in.RequirePositive(in.input(0).num_elements());
                           }});
  }

  std::string Zeros(int64_t size, FoldBudget budget = {}) {
    Module& module = Read("graph () { %n = const() {value = i64[]{" + std::to_string(size) +
                          "}}\n %z = zeros(%n) loc(\"here\")\n return %z }");
    RunOptions options;
    options.Lend(budget);
    const RunResult result = RunPasses(module, "fold", options);
    REQUIRE(result.ok());
    const auto& counters = result.statistics.at(0).counters;
    return module.main().result().constant() != nullptr
               ? "folded"
               : counters.begin()->first + Messages(result);
  }
};

TEST_CASE_METHOD(Inferring, "Sizes travel as contents, and unknown ones get a name") {
  Graph& graph = Read(R"(graph (%x: f32[n,3], %u: f32[?]) {
    %s = size(%x)
    %z = zeros(%s)
    %v = neg(%u)
    return %z, %v })")
                     .main();
  CHECK(ToString(Named(graph, "z").type()) == "f32[?]");
  ShapeFacts facts;
  CHECK(InferShapes(graph, facts).empty());
  CHECK(ToString(Named(graph, "z").type()) == "f32[3*n]");
  CHECK(SameShape(Named(graph, "u").type(), Named(graph, "v").type()));
}

TEST_CASE_METHOD(Inferring, "What a loop carries is joined to a fixed point") {
  Module& module = Read(R"(graph (%n: int, %x: f32[2]) {
    %a, %b, %c = loop(%n, %x, %x, %x) (%i, %grows, %lags, %same) {
      %longer = join(%grows, %x)
      yield %longer, %grows, %same
    }
    return %a, %b, %c })");
  CHECK(ToString(Named(module.main(), "b").type()) == "f32[?]");
  CHECK(ToString(Named(module.main(), "c").type()) == "f32[2]");
  CHECK(toy::Run(module, "repeat(simplify)").statistics.at(0).runs == 2);
  CHECK_FALSE(SameShape(Named(module.main(), "a").type(), Named(module.main(), "b").type()));
}

TEST_CASE_METHOD(Inferring, "Only a node that always runs proves a size positive") {
  Graph& graph = Read(R"(graph (%c: int, %x: f32[a,b], %y: f32[d]) {
    %p = first(%x)
    if(%c) () { %q = first(%y)
      yield } () { yield }
    return %p })")
                     .main();
  ShapeFacts facts;
  InferShapes(graph, facts);
  CHECK(facts.IsPositive(context().Symbol("a") * 2 + context().Symbol("d") - 1));
  CHECK_FALSE(facts.IsPositive(context().Symbol("d")));
}

TEST_CASE_METHOD(Inferring, "A contradiction that shapes expose is a warning, and no failure") {
  Module& module = Read(R"(graph (%c: int, %x: f32[3], %y: f32[2]) {
    %r = if(%c) () {
      %s = size(%x)
      %z = zeros(%s)
      %m = neg(%z)
      %bad = add(%m, %y) loc("never")
      yield %bad
    } () { yield %y }
    return %r })");
  const RunResult result =
      RunPasses(module, "repeat(simplify)", {.verify = VerifyMode::kFull, .skip = {"fold"}});
  CHECK(result.ok());
  CHECK(result.diagnostics.size() == 1);
  CHECK_THAT(Messages(result), ContainsSubstring("add will fail if it runs [contradiction]"));
}

TEST_CASE_METHOD(Inferring, "A fold that would make its user invalid is declined") {
  Module& module = Read(R"(graph (%x: f32[3]) {
    %s = size(%x)
    %minus = const() {value = 1}
    %i = neg(%minus)
    %t = pack()
    %g = get(%t, %i)
    return %g, %s })");
  CHECK_THAT(Messages(toy::Run(module, "fold")),
             ContainsSubstring("neg is not folded: get cannot run with its result"));
  CHECK(module.main().result(1).constant_tensor()->IntAt(0) == 3);
}

TEST_CASE_METHOD(Inferring, "Folds stay within their budgets, and warn of what is undefined") {
  CHECK(Zeros(1000) == "folded");
  CHECK(Zeros(1'000'000) == "declined to fold zeros: the result is over the byte budget");
  CHECK(Zeros(1'000'000, {.bytes = 4'000'000}) == "folded");
  CHECK(Zeros(1000, {.work = 999}) == "declined to fold zeros: it is over the work budget");
  CHECK_THAT(Zeros(13),
             ContainsSubstring("[undefined-result]\n  13 is unlucky\n  --> node 'here'"));
}

}  // namespace
}  // namespace tenon
