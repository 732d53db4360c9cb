#include <catch2/catch_test_macros.hpp>

#include "tenon/ir/loop_def.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon::toy {
namespace {

TEST_CASE_METHOD(Toy, "unroll-loops copies the body for each trip, with its effects") {
  Expect("unroll-loops",
         "graph (%x: int) {  %n = const() {value = 2}  %y = loop(%n, %x) (%i, %a) {"
         "  print(%a)  %b = add(%a, %i)  yield %b  }  return %y as \"r\"  }",
         "graph (%x: int) {  %n = const() {value = 2}  %0 = const() {value = 0}  print(%x)"
         "  %b = add(%x, %0)  %1 = const() {value = 1}  print(%b)  %y = add(%b, %1)"
         "  return %y as \"r\"  }");
}

TEST_CASE_METHOD(Toy, "unroll-loops slices and stacks as the dialect says") {
  Expect("unroll-loops",
         "graph (%p: int, %q: int) {  %l = list(%p, %q)  %s = scan(%l) (%e: int) {  yield %e  }"
         "  return %s  }",
         "graph (%p: int, %q: int) {  %l = list(%p, %q)  %s = list(%p, %q)  return %s  }");
}

TEST_CASE_METHOD(Toy, "unroll-loops leaves a loop whose trips are not known") {
  ExpectUnchanged("unroll-loops",
                  "graph (%n: int) {  %y = loop(%n, %n) (%i, %a) {  %b = neg(%a)  yield %b  }"
                  "  return %y  }");
}

TEST_CASE_METHOD(Toy, "hoist-invariants takes only what cannot fail from a loop that may not run") {
  Expect("hoist-invariants",
         "graph (%n: int) {  %y = loop(%n, %n) (%i, %a) {  %b = neg(%n)  %c = sub(%b, %n)"
         "  %d = add(%a, %c)  yield %d  }  return %y  }",
         "graph (%n: int) {  %b = neg(%n)  %y = loop(%n, %n) (%i, %a) {  %c = sub(%b, %n)"
         "  %d = add(%a, %c)  yield %d  }  return %y  }");
}

TEST_CASE_METHOD(Toy, "hoist-invariants leaves effects, random numbers and written memory") {
  ExpectUnchanged("hoist-invariants",
                  "graph (%x: int) {  %n = const() {value = 2}  %outer = list(%x)"
                  "  %y = loop(%n, %x) (%i, %a) {  %p = print(%x)  %r = random()  %fresh = list()"
                  "  append(%fresh, %i)  %read = mix(%outer)  append(%outer, %i)"
                  "  %b = mix(%p, %r, %fresh, %read)  yield %b  }  return %y  }");
}

TEST_CASE_METHOD(Toy, "an isolated loop keeps its invariants, and can be unrolled") {
  OpDef sealed = *registry().FindOperator("loop", 0);
  sealed.isolated = true;
  registry().AddOperator("sealed", sealed);
  constexpr std::string_view kText =
      "graph (%x: int) {  %n = const() {value = 1}  %y = sealed(%n, %x) (%i, %a) {"
      "  %c = const() {value = 5}  %d = neg(%c)  %b = add(%a, %d)  yield %b  }  return %y  }";
  ExpectUnchanged("hoist-invariants", kText);
  Expect("unroll-loops", kText,
         "graph (%x: int) {  %n = const() {value = 1}  %c = const() {value = 5}  %d = neg(%c)"
         "  %y = add(%x, %d)  return %y  }");
}

TEST_CASE_METHOD(Toy, "a loop stays if its dialect cannot build its arguments") {
  OpDef opaque = *registry().FindOperator("loop", 0);
  opaque.loop = std::make_shared<const LoopDef>(LoopDef{.max_trips = opaque.loop->max_trips});
  registry().AddOperator("opaque", opaque);
  Module& module = Read(
      "graph (%x: int) {  %n = const() {value = 1}  %y = opaque(%n, %x) (%i, %a) {  yield %i  }"
      "  return %y  }");
  CHECK(Messages(Run(module, "unroll-loops")).find("arguments of its body cannot be built") !=
        std::string::npos);
}

}  // namespace
}  // namespace tenon::toy
