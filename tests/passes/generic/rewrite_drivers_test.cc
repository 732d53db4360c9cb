#include <catch2/catch_test_macros.hpp>

#include "tests/passes/generic/toy_dialect.h"

namespace tenon::toy {
namespace {

TEST_CASE_METHOD(Toy, "fold computes in a loop's body and takes a decided branch", "[fold]") {
  Module& module = Read(R"(graph (%x: int, %y: int) {
      %two = const() {value = 2}  %four = add(%two, %two)
      %r = loop(%x, %y) (%i, %p) {
        %k = if(%four) () { %n = neg(%four)  yield %n } () { yield %i }
        %q = add(%p, %k)  yield %q }
      return %r })");
  Run(module, "fold");
  CHECK(module.main().Walk("if").ToVector().empty());
  CHECK(Named(module.main(), "q").producer()->input(1).constant()->AsInt() == -4);
}

TEST_CASE_METHOD(Toy, "each driver applies its own groups of rules", "[fold]") {
  static constexpr Var x{"x"};
  registry().rules("peephole").Add("double-neg", Op("neg", Op("neg", x)), [](Match& m) {
    return m[x];
  });
  registry().rules("simplify").Add("no-mix", Op("mix", x), [](Match& m) { return m[x]; });
  const auto left = [&](std::string_view pipeline) {
    Module& module = Read(R"(graph (%x: int) {
        %a = neg(%x)  %b = neg(%a)  %c = mix(%b)  %k = const() {value = 1}  %d = add(%k, %k)
        return %c, %d })");
    Run(module, pipeline);
    std::string names;
    for (const Node& node : module.main().nodes()) names += ToString(node.name()) + " ";
    return names;
  };
  CHECK(left("fold") == "neg neg mix const ");
  CHECK(left("peephole") == "mix const add ");
  CHECK(left("simplify") == "const ");
}

}  // namespace
}  // namespace tenon::toy
