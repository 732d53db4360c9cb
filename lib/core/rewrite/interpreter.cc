#include "lib/core/rewrite/interpreter.h"

namespace tenon {

Attribute Interpreter::Bound(const Value& value) const {
  const auto found = values_.find(value.id());
  return found != values_.end() ? found->second : Attribute();
}

std::optional<Interpreter::Inputs> Interpreter::Read(Operands operands) const {
  Inputs inputs(operands.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value* operand = operands[i];
    if (operand == nullptr) continue;
    inputs[i] = Bound(*operand);
    if (inputs[i].is_null() && operand->constant() != nullptr) inputs[i] = *operand->constant();
    if (inputs[i].is_null()) return std::nullopt;
  }
  return inputs;
}

bool Interpreter::Run(const Node& node, Evaluator evaluate) {
  const std::optional<Inputs> inputs = Read(node.inputs());
  if (!inputs) return false;
  std::optional<std::vector<Attribute>> outputs = evaluate(*inputs);
  if (!outputs) return false;
  outputs->resize(node.num_outputs());
  for (const Value& output : node.outputs()) Bind(output, std::move((*outputs)[output.index()]));
  return true;
}

}  // namespace tenon
