#include "tenon/text/text.h"

#include <absl/strings/str_cat.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <random>

#include "tenon/core.h"
#include "tenon/testing/pass_test.h"

namespace tenon {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

std::unique_ptr<Module> MustParse(Context& context, std::string_view text) {
  auto module = Parse(context, text);
  INFO(module.status().message());
  REQUIRE(module.ok());
  return *std::move(module);
}

std::string ErrorOf(std::string_view text) {
  Context context;
  return std::string(Parse(context, text, "m.tir").status().message());
}

constexpr std::string_view kEverything = R"(tir 1
module @{producer = "me", "odd key" = [1, 2]}
graph opsets {"" = 17, "com.acme" = 2} (%x: f32[n,3] declared @{k = 1} as "in": f32[?,3] with {doc = "d"}, %w: f32[2] = f32[2]{1, 2}, %0) @{name = "g"} {
  %x#1: f32[n,3] declared f32[?,3], _, %"12" = com.acme::Split:v2(%x, _, %0) {axis = -1} @{doc = "n"} loc("split", "a.py":3:4)
  %"a\"b\x1b\n", %onnx::Conv_7 = "return"::"odd name"<3>() loc("a.py":9)
  Relu<13>(%x#1) loc("just a name")
  %1 = Loop(%w) body (%i: int) @{b = true} {
    %2: absent @{why = none} = Inner(%i, %x) () {
      yield
    }
    yield %i, _
  } "yield" () {
    yield %"12"
  }
  return %1 as "y": f32[2] with {doc = "out"}, %x, %x as "again"
}

function local::f opsets {"" = 13} parameters {alpha = 0.5, axis = null} (%x) {
  %y = LeakyRelu(%x) {alpha = $alpha:1}
  return %y
}

function g () {
  return
}
)";

TEST_CASE("every part of a module survives printing and parsing") {
  Context context;
  const auto module = MustParse(context, kEverything);
  CHECK(Print(*module) == kEverything);

  const Graph& graph = module->main();
  CHECK(graph.input_ports()[0].name == "in");
  CHECK(ToString(graph.input_ports()[0].type) == "f32[?,3]");
  CHECK(graph.argument(0).declared_type() == graph.argument(0).type());
  CHECK(graph.argument(2).name().empty());
  const Node& split = *graph.first();
  CHECK(split.name() == OpName("com.acme", "Split", "v2"));
  CHECK(split.output(0).name() == "x");
  CHECK(split.output(1).is_absent());
  CHECK(split.output(2).name() == "12");
  CHECK(split.input_slot(1) == nullptr);
  CHECK(split.location().column == 4);
  CHECK(split.next()->output().name() == "a\"b\x1b\n");
  CHECK(split.next()->next()->op().version == 13);
  CHECK(module->FindFunction("g")->opset("com.acme") == 2);
}

TEST_CASE("types and attributes print as they were written") {
  Context context;
  for (const char* text : {"?",
                           "f32[batch,3,?]",
                           "f32[]",
                           "f32[*]",
                           "any[*]",
                           "i64[2*seq+1]",
                           "f32[\"a]b\",2]",
                           "f32[2]<\"NHWC\">",
                           "f32[2]<#q<\"8\">>",
                           "sparse<f32[2,3]>",
                           "bool",
                           "bool[]",
                           "int",
                           "float",
                           "number",
                           "str",
                           "none",
                           "absent",
                           "()",
                           "(int, f32[2])",
                           "list<list<?>>",
                           "dict<str, f32[2]>",
                           "optional<f32[2]>",
                           "opaque<\"a\">",
                           "opaque<\"a\", [1, 2]>"}) {
    const auto type = ParseType(context, text);
    CHECK((type.ok() ? ToString(*type) : type.status().ToString()) == text);
  }
  for (const char* text : {"null",
                           "none",
                           "true",
                           "-9223372036854775808",
                           "1.0",
                           "-0.0",
                           "0.1",
                           "0.1f",
                           "1e-05f",
                           "1e+300",
                           "5e-324",
                           "inf",
                           "-inf",
                           "nan",
                           "nan(0xfff8000000000001)",
                           "\"\\xff\"",
                           "[]",
                           "floats[]",
                           "strings[]",
                           "list[]",
                           "[1.0, nan]",
                           "[\"a\"]",
                           "list[1, [2], {a = 1, a = 2}]",
                           "type<f32[2]>",
                           "$\"a b\"",
                           "#npu.layout<\"x\">",
                           "f32[2,0]{}",
                           "f32[3]{-0, nan(0x7f800001), 1e-45}",
                           "f16[3]{0.1, -inf, 65504}",
                           "u64[]{18446744073709551615}",
                           "i4[3]{-8, 7, 0}",
                           "bool[2]{true, false}",
                           "c64[1]{(1, -2)}",
                           "f32[64,64]{0.5, ...}",
                           "bool[1]{base64\"Ag==\"}"}) {
    const auto attribute = ParseAttribute(context, text);
    CHECK((attribute.ok() ? ToString(*attribute) : attribute.status().ToString()) == text);
  }
  CHECK(ParseAttribute(context, "0.1f")->AsFloat() == 0.1F);
  CHECK(ToString(*ParseAttribute(context, "[1, 2.5]")) == "[1.0, 2.5]");
  CHECK(ToString(*ParseAttribute(context, "i8[5]{1, 2, ...}")) == "i8[5]{1, 2, 1, 2, 1}");
}

TEST_CASE("tensors of every element type keep every bit") {
  Context context;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a fixed sequence
  for (int64_t number = 1; const auto type = ElementTypeFromNumber(number); ++number) {
    for (const int64_t size : {0, 1, 1, 1, 2, 3, 8, 8, 64, 65, 1000}) {
      Tensor tensor =
          Tensor::Strings({size}, std::vector<std::string>(size, std::string("\0\"", 2)));
      if (type != ElementType::kString) {
        const auto [made, bytes] = Tensor::Allocate(*type, {size});
        for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
        tensor = made;
      }
      const std::string text = ToString(Attribute(tensor));
      INFO(text);
      const auto parsed = ParseAttribute(context, text);
      REQUIRE(parsed.ok());
      CHECK(parsed->AsTensor() == tensor);
    }
  }
}

TEST_CASE("a syntax error has its place and its line") {
  CHECK(ErrorOf("tir 1\ngraph (%x) {\n  %y = Neg(%z)\n  return %y\n}") ==
        "m.tir:3:12: %z is not defined\n    %y = Neg(%z)\n             ^");
  const auto in_node = [](std::string_view attribute) {
    return absl::StrCat("graph () { A() {a = ", attribute, "} return }");
  };
  std::string deep_blocks = "graph () {";
  for (int i = 0; i < 100; ++i) deep_blocks += " A() () {";
  const std::pair<std::string, std::string> cases[] = {
      {"tir 2", "version 2"},
      {"", "expected 'graph', but the text ends"},
      {"graph (%x, %x) { return }", "%x is defined twice"},
      {"graph () { yield }", "expected a node or 'return', found 'yield'"},
      {"graph (%x: f32) { return }", "a tensor type needs a shape"},
      {"graph (% x) { return }", "expected a name after '%'"},
      {"graph opsets {a = 1, a = 2} () { return }", "given twice"},
      {"graph () { return } function f () { return } function f", "f is defined twice"},
      {"graph () { return } x", "expected 'function' or the end"},
      {in_node("1, a = 2"), "\"a\" is given twice"},
      {in_node("9223372036854775808"), "not between"},
      {in_node("1e999"), "does not fit"},
      {in_node("nan(0x1)"), "bits of a NaN"},
      {in_node("\"\\q\""), "malformed escape"},
      {in_node("\"\n\""), "does not end on its line"},
      {in_node("i8[1]{128}"), "between -128 and 127"},
      {in_node("f32[3]{1, 2}"), "has 3 elements, but its list has 2"},
      {in_node("f32[99]{...}"), "left out"},
      {in_node("f32[1]{base64\"AA==\"}"), "takes 4 bytes"},
      {in_node("f32[1]{base64\"*\"}"), "not base64"},
      {in_node("f32[99999999999]{0, ...}"), "at most 256 MiB"},
      {in_node("f32[4294967296,4294967296]{}"), "overflows"},
      {"graph (%x: " + std::string(100, '('), "nest at most 64"},
      {deep_blocks, "blocks nest at most 64"}};
  for (const auto& [text, message] : cases) {
    CHECK_THAT(ErrorOf(text), StartsWith("m.tir:1:") && ContainsSubstring(message));
  }
}

TEST_CASE("damaged text is refused, or else is read as something that prints stably") {
  Context context;
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): a fixed sequence
  for (int i = 0; i < 3000; ++i) {
    std::string text(kEverything);
    text[random() % text.size()] =
        i % 4 == 0 ? static_cast<char>(random()) : text[random() % text.size()];
    if (i % 10 == 0) text.resize(random() % text.size());
    const auto module = Parse(context, text);
    if (!module.ok()) continue;
    const std::string printed = Print(**module);
    INFO(text);
    REQUIRE(Print(*MustParse(context, printed)) == printed);
  }
}

TEST_CASE("a string that an editor saved in a legacy encoding is refused") {
  Context context;
  for (const std::string_view text : {"\"caf\xe9\"", "\"\\n\xe9\""}) {
    const std::string message(ParseAttribute(context, text).status().message());
    CHECK(message.find("the string is not UTF-8") != message.npos);
  }
  CHECK(ParseAttribute(context, R"("caf\xe9")")->AsString() == "caf\xe9");
  CHECK(ParseAttribute(context, "\"caf\xc3\xa9\"")->AsString() == "caf\xc3\xa9");
}

TEST_CASE("labels may be reused after a block, and a byte order mark and CRLF are skipped") {
  Context context;
  const auto module =
      MustParse(context,
                "\xEF\xBB\xBFgraph () { // c\r\n %a = If() () { %a = A() yield %a } "
                "() { %a = B() yield %a }\r\n return %a }");
  const Node& node = *module->main().first();
  CHECK(&module->main().result() == &node.output());
  CHECK(node.child(1).result().ProducedBy("B") != nullptr);
}

TEST_CASE("a broken graph prints") {
  Context context;
  const std::string text = "tir 1\ngraph () {\n  %a = A(%b)\n  %b = B(%b)\n  return %a\n}\n";
  const auto module = MustParse(context, text);
  CHECK(Print(*module) == text);
  Node& erased = *module->main().last();
  erased.Erase();
  CHECK_THAT(Print(*module), ContainsSubstring("A(%b#erased)"));
  CHECK(Print(erased) == "an erased B");
}

TEST_CASE("a node is shortened for a diagnostic") {
  Context context;
  const auto module = MustParse(context, R"(graph (%x) {
    %y: int = If(%x) {w = f32[99]{1, ...}} loc("n") then () {
      A() () { yield }
      B()
      C()
      D()
      E()
      yield %x
    }
    return %y
  })");
  const Node& node = *module->main().first();
  CHECK(Print(node) ==
        "%y: int = If(%x) {w = f32[99]{...}} then () {\n  A() ...\n  B()\n  C()\n  D()\n  ...\n"
        "  yield %x\n}");
  CHECK(Print(node.child().boundary()) == "then () {\n  ...\n  yield %x\n}");
}

TEST_CASE("a pass test fails on a wrong expectation, and can be updated") {
  Context context;
  context.registry().AddPass("strip", "", [](Graph& graph) {
    for (Node& node : graph.Walk("Marker")) node.Erase();
  });
  const std::string head = "passes: strip\n=== one\ngraph () {\n  Marker()\n  return\n}\n---\n";
  const std::string tail = "\n// kept\n=== two\ngraph () { return }\n---\nunchanged\n";
  const auto result = RunPassTests(context, head + "unchanged\n" + tail, "t.tir");
  REQUIRE(result.ok());
  CHECK_FALSE(result->cases.at(0).passed());
  CHECK(result->cases.at(1).passed());
  CHECK(result->updated_text == head + "graph () {\n  return\n}\n" + tail);

  const auto broken = RunPassTests(context, "passes: strip\n=== a\n\ngraph (\n---\n", "t.tir");
  CHECK_THAT(broken->cases.at(0).error, StartsWith("t.tir:5:1"));
  CHECK_FALSE(RunPassTests(context, "graph () { return }", "t.tir").ok());
}

}  // namespace
}  // namespace tenon
