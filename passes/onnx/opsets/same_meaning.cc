#include "passes/onnx/opsets/same_meaning.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "passes/onnx/opsets/history.h"
#include "tenon/ir/clone.h"
#include "tenon/onnx/onnx.h"
#include "tenon/onnx/versions.h"
#include "tenon/text/text.h"

namespace tenon::onnx::opsets {
namespace {

// A model of the node alone, read at `opset`.
std::unique_ptr<Module> ModelOfNode(const Node& node, int64_t opset) {
  auto module = std::make_unique<Module>(node.module().context());
  Graph& graph = module->main();
  graph.SetOpset("", opset);
  Builder builder = Builder::AtEnd(graph);
  ValueMap map;
  for (const Value* input : node.inputs()) {
    if (input == nullptr || map.Contains(*input)) continue;
    const std::string name = absl::StrCat("in", graph.num_arguments());
    map.Set(*input, input->constant() != nullptr ? builder.Constant(*input->constant()).get()
                                                 : &graph.AddInput(name, input->type()));
  }
  for (Value& output : Clone(node, builder, map).outputs()) {
    if (!output.is_absent()) graph.AddOutput(absl::StrCat("out", output.index()), output);
  }
  return module;
}

// With its axis counted from the front.
std::string AttributeText(const Node& node) {
  const Value* data = node.optional_input(0);
  const bool has_rank = data != nullptr && data->type().has_rank();
  std::string text;
  for (auto [name, value] : node.attributes()) {
    if (name == "axis" && has_rank && value.kind() == AttributeKind::kInt && value.AsInt() < 0) {
      value = value.AsInt() + static_cast<int64_t>(data->type().rank());
    }
    absl::StrAppend(&text, " ", name, "=", ToString(value));
  }
  return text;
}

// The operators of a model with their attributes and constant operands, in order.
std::string Computation(const Module& module) {
  std::string text;
  for (const Node& node : module.main().Walk()) {
    if (node.def().role == Role::kConstant) continue;
    absl::StrAppend(&text, ToString(node.name()), AttributeText(node));
    for (const Value* input : node.inputs()) {
      const Tensor* constant = input != nullptr ? input->constant_tensor() : nullptr;
      constexpr int64_t kMostSteeringElements = 64;
      const bool steers = constant != nullptr && constant->size() <= kMostSteeringElements;
      absl::StrAppend(&text, ",", steers ? ToString(*input->constant()) : input ? "x" : "");
    }
    text += "\n";
  }
  return text;
}

// A conversion may spell a default out, so each of two ways to one opset is tried.
bool ConvertsToItself(const Node& node, int64_t from, int64_t to) {
  const std::unique_ptr<Module> before = ModelOfNode(node, from);
  const std::unique_ptr<Module> after = ModelOfNode(node, to);
  const auto forth = ConvertOpset(*before, to);
  if (!forth.ok()) return false;
  if (Computation(**forth) == Computation(*after)) return true;
  const auto back = ConvertOpset(*after, from);
  if (!back.ok()) return false;
  if (Computation(**back) == Computation(*before)) return true;
  const auto again = ConvertOpset(**back, to);
  return again.ok() && Computation(**again) == Computation(**forth);
}

}  // namespace

bool MeansTheSameAt(const Node& node, int64_t opset) {
  const int64_t from = node.op().version;
  const int64_t to = opset != 0 ? opset : DefaultVersion("");
  if (std::max(from, to) > NewestOpset()) return true;
  History history;
  // A runtime's own operator must not turn into the standard's of that name.
  if (!history.Has(node.name(), from)) return !history.Has(node.name(), to);
  const auto has_rule = [&](const History::Crossing& crossing) {
    const Step* step = crossing.step;
    return step == nullptr || !(from < to ? step->up : step->down).empty();
  };
  if (std::ranges::none_of(history.Between(node.name(), from, to), has_rule)) return true;
  // What has changed about control flow also changes its operands, which the verifier sees.
  if (node.num_blocks() > 0) return true;
  return !node.has_attribute_reference() && ConvertsToItself(node, from, to);
}

}  // namespace tenon::onnx::opsets
