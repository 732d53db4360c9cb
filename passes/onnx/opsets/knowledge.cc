#include "passes/onnx/opsets/knowledge.h"

#include <algorithm>

#include "tenon/eval/folding.h"
#include "tenon/rewrite/apply.h"

namespace tenon::onnx::opsets {
namespace {

// Enough for shapes, axes and the weights of a normalization. More is for the folding pass.
constexpr int64_t kMostKnownElements = 1024;

}  // namespace

void Knowledge::Survey(Graph& graph) {
  InferShapes(graph, facts_);
  for (const Node& node : graph.Walk()) Evaluate(node);
}

void Knowledge::Learn(Node& node) {
  InferShapes(node, facts_);
  Evaluate(node);
}

Tensor Knowledge::ValueOf(const Value& value) const {
  if (const Tensor* constant = value.constant_tensor()) return *constant;
  if (const auto found = computed_.find(value.id()); found != computed_.end()) return found->second;
  const std::optional<Shape> shape = value.type().static_shape();
  const ElementType element = value.type().element_type();
  if (!shape || !(IsInteger(element) || element == ElementType::kBool)) return {};
  const std::optional<Contents> contents = facts_.contents(value);
  if (!contents || !std::ranges::all_of(*contents, &Dim::is_number)) return {};
  Shape numbers(contents->size());
  std::ranges::transform(*contents, numbers.begin(), [](Dim size) { return size.number(); });
  return Tensor::FromInts(element, *shape, numbers);
}

void Knowledge::Evaluate(const Node& node) {
  if (!node.def().fold || node.num_blocks() > 0 || node.has_attribute_reference() ||
      node.effects() != Effects::kNone) {
    return;
  }
  std::vector<Attribute> inputs;
  for (const Value* input : node.inputs()) {
    Tensor tensor = input != nullptr ? ValueOf(*input) : Tensor();
    if (input != nullptr && (!tensor || tensor.size() > kMostKnownElements)) return;
    inputs.push_back(tensor ? Attribute(std::move(tensor)) : Attribute());
  }
  Folding folding(inputs, node.num_outputs(),
                  {.bytes = kMostKnownElements * 8, .work = kMostKnownElements * 64});
  node.def().fold(node, folding);
  if (folding.outcome() != Folding::Outcome::kFolded || folding.deviation() != Deviation::kNone) {
    return;
  }
  for (const Value& output : node.outputs()) {
    const Attribute& result = folding.outputs()[output.index()];
    if (result.kind() == AttributeKind::kTensor) computed_[output.id()] = result.AsTensor();
  }
}

}  // namespace tenon::onnx::opsets
