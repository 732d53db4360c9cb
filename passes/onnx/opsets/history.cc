#include "passes/onnx/opsets/history.h"

#include <algorithm>

#include "tenon/ir/context.h"
#include "tenon/ir/module.h"
#include "tenon/onnx/versions.h"

namespace tenon::onnx::opsets {

namespace {

bool IsUntypedTensor(const Value& value) {
  const Type type = value.type();
  return type.is_unknown() || (type.is_tensor() && type.element_type() == ElementType::kUnknown);
}

}  // namespace

int64_t VersionOf(const Node& node) {
  return node.op().version != 0 ? node.op().version : DefaultVersion("");
}

const OpSignature* History::Find(const OpName& op, int64_t opset) {
  const auto [entry, is_new] = signatures_.try_emplace({op.name(), opset});
  if (is_new) entry->second = OpSignature::Find(op, opset);
  return entry->second ? &*entry->second : nullptr;
}

const std::vector<History::Crossing>& History::Between(const OpName& op, int64_t from, int64_t to) {
  const auto [entry, is_new] = crossings_.try_emplace({op.name(), from, to});
  std::vector<Crossing>& crossings = entry->second;
  if (!is_new) return crossings;
  const auto [low, high] = std::minmax(from, to);
  for (const OpSignature* signature = Find(op, high); signature != nullptr;) {
    const int64_t since = signature->since();
    if (since <= low) break;
    const int64_t opset = std::max(since, kOldestOpset);
    crossings.push_back({opset, FindStep(op, opset)});
    signature = opset > kOldestOpset ? Find(op, since - 1) : nullptr;
  }
  if (from < to) std::ranges::reverse(crossings);
  return crossings;
}

bool History::Takes(const OpName& op, int64_t opset, size_t input, Type type) {
  const OpSignature* signature = Find(op, opset);
  return signature != nullptr && signature->Takes(input, type);
}

const Value* History::FindMisfit(const Node& node, int64_t opset) {
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const Value* input = node.input_slot(i);
    if (input != nullptr && !Takes(node.name(), opset, i, input->type())) return input;
  }
  const OpSignature* signature = Find(node.name(), opset);
  for (const Value& output : node.outputs()) {
    if (output.is_absent()) continue;
    if (signature == nullptr || !signature->Gives(output.index(), output.type())) {
      return &output;
    }
  }
  return nullptr;
}

bool History::MayMisfit(const Node& node, int64_t opset) {
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const Value* input = node.input_slot(i);
    if (input == nullptr || !IsUntypedTensor(*input)) continue;
    for (int number = 1; number <= static_cast<int>(ElementType::kUInt64); ++number) {
      const ElementType element = *ElementTypeFromNumber(number);
      if (element == ElementType::kString) continue;
      const Type type = node.module().context().TensorType(element);
      if (Takes(node.name(), VersionOf(node), i, type) && !Takes(node.name(), opset, i, type)) {
        return true;
      }
    }
  }
  return false;
}

void History::ShareElementTypes(Node& node) {
  if (!node.op().is_known || !node.name().domain().empty()) return;
  const auto is_untyped = [](const Value* value) {
    return value != nullptr && IsUntypedTensor(*value);
  };
  if (!is_untyped(node.optional_input(0)) && !is_untyped(node.optional_input(1)) &&
      !(node.num_outputs() > 0 && is_untyped(&node.output()))) {
    return;
  }
  const OpSignature* signature = Find(node.name(), VersionOf(node));
  if (signature == nullptr) return;
  std::map<size_t, std::vector<Value*>> by_variable;
  const auto add = [&](std::optional<size_t> variable, Value* value) {
    if (variable && value != nullptr) by_variable[*variable].push_back(value);
  };
  for (size_t i = 0; i < node.num_inputs(); ++i)
    add(signature->VariableOfInput(i), node.input_slot(i));
  for (Value& output : node.outputs()) add(signature->VariableOfOutput(output.index()), &output);
  for (const auto& [variable, values] : by_variable) {
    const auto typed = std::ranges::find_if(values, [](const Value* value) {
      return value->type().is_tensor() && !IsUntypedTensor(*value);
    });
    if (typed == values.end()) continue;
    const Type type = (*typed)->type().WithoutShape();
    for (Value* value : values) {
      if (is_untyped(value)) value->SetType(Meet(value->type(), type).value_or(value->type()));
    }
  }
}

}  // namespace tenon::onnx::opsets
