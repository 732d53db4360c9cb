#include "lib/core/rewrite/interpreter.h"

namespace tenon {

Attribute Interpreter::Bound(const Value& value) const {
  const auto found = values_.find(value.id());
  return found != values_.end() ? found->second : Attribute();
}

std::optional<Interpreter::Inputs> Interpreter::Read(Operands operands) const {
  std::optional<Inputs> inputs(std::in_place);
  for (size_t i = 0; i < operands.size(); ++i) {
    const Value* operand = operands[i];
    Attribute& input = inputs->emplace_back();
    if (operand == nullptr) continue;
    if (!values_.empty()) input = Bound(*operand);
    if (const Attribute* constant = input.is_null() ? operand->constant() : nullptr)
      input = *constant;
    if (input.is_null()) {
      inputs.reset();
      break;
    }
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
