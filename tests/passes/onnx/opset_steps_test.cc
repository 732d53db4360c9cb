// The table of opset changes, against the schemas of the ONNX library.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <onnx/defs/schema.h>

#include <set>

#include "lib/older_packages/later_opsets.h"
#include "lib/onnx/schemas/catalog.h"
#include "passes/onnx/opsets/steps.h"
#include "tenon/onnx/onnx.h"
#include "tenon/onnx/versions.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/rewrite/rule.h"
#include "tenon/text/text.h"

namespace tenon::onnx::opsets {
namespace {

// All that a node of the operator spells out, less the element types.
std::string SignatureOf(const pb::OpSchema& schema) {
  std::string text = schema.deprecated() ? "deprecated" : "";
  for (const auto& input : schema.inputs()) absl::StrAppend(&text, " in:", input.GetOption());
  for (const auto& output : schema.outputs()) absl::StrAppend(&text, " out:", output.GetOption());
  const std::map<std::string, pb::OpSchema::Attribute> sorted(schema.attributes().begin(),
                                                              schema.attributes().end());
  for (const auto& [name, attribute] : sorted) {
    absl::StrAppend(&text, " ", name, ":", attribute.type, ":", attribute.required, "=",
                    attribute.default_value.SerializeAsString());
  }
  return text;
}

TEST_CASE("every change of an operator is in the table, with a rule if its signature changed") {
  int changes = 0;
  for (const pb::OpSchema& schema : pb::OpSchemaRegistry::get_all_schemas_with_history()) {
    const int64_t since = schema.since_version();
    const OpName op("", schema.Name());
    if (!schema.domain().empty() || since > kLastSurveyedOpset) continue;
    const std::shared_ptr<const pb::OpSchema> before = FindSchema(op, since - 1);
    if (before == nullptr) continue;
    CAPTURE(schema.Name(), since);
    const Step* step = FindStep(op, std::max(since, kOldestOpset));
    CHECK(step != nullptr);
    if (step != nullptr && step->up.empty() && step->down.empty()) {
      CHECK(SignatureOf(*before) == SignatureOf(schema));
    }
    ++changes;
  }
  CHECK(changes > 200);
}

TEST_CASE("the table names each change once, and names exactly the rules that there are") {
  Context context;
  Register(context.registry());
  std::set<std::string_view> registered;
  for (const Rule& rule : context.registry().rules("opsets").rules()) registered.insert(rule.name);
  std::set<std::string_view> named = {kWiderTypesRule};
  for (const Step& step : AllSteps()) {
    named.insert({step.up, step.down});
    for (const std::string_view op : absl::StrSplit(step.operators, ' ')) {
      CAPTURE(std::string(op), step.opset);
      CHECK(FindStep(op, step.opset) == &step);
      if (step.opset == kOldestOpset || step.opset > NewestOpset()) continue;
      const std::shared_ptr<const pb::OpSchema> schema = FindSchema(op, step.opset);
      CHECK((schema != nullptr ? schema->since_version() == step.opset
                               : step.up == "withdrawn-operator"));
    }
  }
  named.erase("");
  CHECK(named == registered);
}

constexpr std::string_view kTwoSoftmaxes = R"(
    <ir_version: 7, opset_import: ["" : 13]>
    main (float[2,3,4] x) => (float[2,3,4] y) { t = Softmax <axis = 1> (x)  y = Softmax (t) })";

TEST_CASE("a conversion that is stopped leaves all nodes at one opset") {
  Context context;
  Register(context.registry());
  // Two rules, and the last rewrite.
  for (const int64_t limit : {0, 1, 2, 3}) {
    const auto module = LoadBytes(context, std::string(kTwoSoftmaxes)).value();
    REQUIRE(RunPasses(*module, "convert-opset{to=12}", {.rewrite_limit = limit}).ok());
    const int64_t opset = limit < 3 ? 13 : 12;
    CHECK(module->main().opset("") == opset);
    for (const Node& node : module->main().Walk()) CHECK(node.op().version == opset);
    CHECK(module->main().Walk("Transpose").ToVector().size() == (limit < 2 ? 0 : 2));
  }
}

TEST_CASE("ConvertOpset leaves its operand alone, and names what blocks it") {
  Context context;
  Register(context.registry());
  const auto module = LoadBytes(context, R"(
      <ir_version: 7, opset_import: ["" : 13]>
      main (float[2,2] x) => (float y) { y = Det (x) })")
                          .value();
  const std::string before = Print(*module);
  CHECK(ConvertOpset(*module, 11).value()->main().opset("") == 11);
  CHECK_THAT(std::string(ConvertOpset(*module, 9).status().message()),
             Catch::Matchers::ContainsSubstring("Det came with opset 11"));
  CHECK_THAT(std::string(ConvertOpset(*module, 6).status().message()),
             Catch::Matchers::ContainsSubstring("Tenon converts to opsets 7 to"));
  CHECK(Print(*module) == before);
}

}  // namespace
}  // namespace tenon::onnx::opsets
