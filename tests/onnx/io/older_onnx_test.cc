// What lets a build against an older ONNX take newer models, checked against the ONNX at hand.

#include <catch2/catch_test_macros.hpp>
#include <onnx/defs/schema.h>

#include <algorithm>

#include "lib/older_packages/later_opsets.h"
#include "lib/older_packages/newer_fields.h"
#include "lib/onnx/io/node_labels.h"
#include "lib/onnx/io/text_format.h"
#include "tenon/onnx/onnx.h"

namespace tenon::onnx {
namespace {

// Each attribute with its default, and whether each operand and output is optional.
std::vector<std::string> Signature(const pb::OpSchema& schema) {
  std::vector<std::string> parts = {schema.deprecated() ? "deprecated" : ""};
  for (const auto& [name, attribute] : schema.attributes()) {
    if (schema.Name().starts_with("Cast") && (name == "saturate" || name == "round_mode")) continue;
    parts.push_back(name + attribute.default_value.SerializeAsString());
  }
  std::ranges::sort(parts);
  for (const auto& input : schema.inputs()) parts.push_back(absl::StrCat("in", +input.GetOption()));
  for (const auto& out : schema.outputs()) parts.push_back(absl::StrCat("out", +out.GetOption()));
  return parts;
}

TEST_CASE("No operator whose signature changed is said to keep its meaning", "[onnx]") {
  if (NewestOpset() <= 17) SKIP("it needs a newer ONNX");
  int changed = 0;
  for (const pb::OpSchema& schema : pb::OpSchemaRegistry::get_all_schemas_with_history()) {
    const int since = schema.since_version();
    if (!schema.domain().empty() || since <= 17) continue;
    const pb::OpSchema* before = pb::OpSchemaRegistry::Schema(schema.Name(), since - 1);
    if (before == nullptr || Signature(*before) == Signature(schema)) continue;
    INFO(schema.Name() << " at opset " << since);
    CHECK_FALSE(KeepsItsMeaning(schema.Name(), since - 1, since));
    ++changed;
  }
  CHECK(changed >= 14);
}

TEST_CASE("An operator keeps its meaning between its changes, as far as they are known", "[onnx]") {
  CHECK(KeepsItsMeaning("Reshape", 17, kLastSurveyedOpset));
  CHECK_FALSE(KeepsItsMeaning("Reshape", 17, kLastSurveyedOpset + 1));
  CHECK_FALSE(KeepsItsMeaning("Split", 17, 20));
  CHECK(KeepsItsMeaning("Split", 18, 20));
  CHECK(KeepsItsMeaning("MaxPool", 17, 21));
}

TEST_CASE("A message that lacks a field carries it as ONNX's own does", "[onnx][io]") {
  pb::OperatorSetIdProto older;  // It has none of those fields.
  MutableDefaults(older)->Add()->set_name("alpha");
  MutableValueInfos(older)->Add()->set_name("x");
  SetOverload("wide", older);

  pb::FunctionProto function;
  REQUIRE(function.ParseFromString(older.SerializeAsString()));
  REQUIRE(DefaultsOf(function).size() == 1);
  CHECK(DefaultsOf(function)[0].name() == "alpha");
  REQUIRE(ValueInfosOf(function).size() == 1);
  CHECK(ValueInfosOf(function)[0].name() == "x");
  CHECK(OverloadOf(function) == "wide");

  REQUIRE(older.ParseFromString(function.SerializeAsString()));
  CHECK(DefaultsOf(older)[0].name() == "alpha");
  CHECK(OverloadOf(older) == "wide");

  older.mutable_unknown_fields()->AddLengthDelimited(11, std::string("\xff"));
  CHECK_THROWS_AS(DefaultsOf(older), Refusal);
}

TEST_CASE("Names of nodes pass through a parser that does not know them", "[onnx][io]") {
  const std::string text = R"(<ir_version: 8, opset_import: ["" : 17]>
    g (float[n] x, bool c) => (float[n] y) {  # ) [comment]
      [first] a = Neg(x)
      b = acme.Say <text = ") [string]"> (a)
      [choice] y = If(c) <then_branch = t () => (float[n] p) { [inner] p = Abs(b) },
                          else_branch = e () => (float[n] q) { q = Relu(b) }>
    })";
  NodeLabels labels;
  const std::string hidden = labels.Hide(text);
  CHECK(hidden.size() == text.size());
  CHECK(hidden.find("[first]") == std::string::npos);
  pb::ModelProto model;
  ParseText(hidden, model);
  labels.Restore(model);
  const auto& nodes = model.graph().node();
  REQUIRE(nodes.size() == 3);
  CHECK(nodes[0].name() == "first");
  CHECK(nodes[0].output_size() == 1);
  CHECK(nodes[1].attribute(0).s() == ") [string]");
  CHECK(nodes[2].name() == "choice");
  CHECK(nodes[2].attribute(0).g().node(0).name() == "inner");

  const std::string clash = "{ [a] _a = Neg(x) }";
  CHECK(NodeLabels().Hide(clash) == clash);
}

}  // namespace
}  // namespace tenon::onnx
