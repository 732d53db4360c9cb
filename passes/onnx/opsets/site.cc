#include <algorithm>

#include "passes/onnx/opsets/expr.h"
#include "tenon/onnx/onnx.h"

namespace tenon::onnx::opsets {
namespace {

std::vector<Value*> ValuesOf(const Exprs& exprs) {
  std::vector<Value*> values(exprs.size());
  std::ranges::transform(exprs, values.begin(), &Expr::value);
  return values;
}

}  // namespace

Node* Site::TryCreate(const OpName& op, const Exprs& inputs, Attributes attributes,
                      size_t outputs) {
  if (!HasOperator(builder_.graph(), op)) return nullptr;
  std::vector<Value*> operands = ValuesOf(inputs);
  while (!operands.empty() && operands.back() == nullptr) operands.pop_back();
  Node& node = Create(builder_, op, operands, attributes, outputs);
  if (history_.FindMisfit(node, VersionOf(node)) == nullptr) return &node;
  node.Erase();
  return nullptr;
}

Exprs Site::ResultsOf(Node& node) {
  knowledge_.Learn(node);
  Exprs results;
  for (Value& output : node.outputs()) {
    const Tensor known = knowledge_.ValueOf(output);
    results.push_back(known ? Constant(known) : Expr(*this, &output));
  }
  return results;
}

Exprs Site::Emit(const OpName& op, const Exprs& inputs, Attributes attributes, size_t outputs,
                 int64_t since) {
  Graph& graph = builder_.graph();
  const int64_t own = graph.opset("");
  Node* node = nullptr;
  for (int64_t opset = std::max(own, since); node == nullptr && opset <= NewestOpset(); ++opset) {
    if (opset != own) graph.SetOpset("", opset);
    node = TryCreate(op, inputs, attributes, outputs);
  }
  if (graph.opset("") != own) graph.SetOpset("", own);
  if (node == nullptr) {
    Refuse("it would need ", op.name(), " for ", ToString(inputs.at(0).type().WithoutShape()));
  }
  return ResultsOf(*node);
}

Exprs Site::EmitLoop(const OpName& op, const Exprs& inputs, Attributes attributes,
                     const std::vector<Type>& arguments, size_t outputs,
                     absl::FunctionRef<Exprs(const Exprs&)> body) {
  // A runtime wants the types of a block's arguments.
  for (const Type type : arguments) {
    if (type.is_unknown() || (type.is_tensor() && type.element_type() == kUnknown)) {
      Refuse("the element type of an operand is unknown");
    }
  }
  Node& loop = builder_.Create(op, ValuesOf(inputs), attributes, std::vector<Type>(outputs));
  Block& block = loop.AppendBlock("body");
  Exprs given;
  for (const Type type : arguments) given.emplace_back(*this, &block.AppendArgument(type));
  const Builder outside = std::exchange(builder_, Builder::AtEnd(block));
  builder_.set_location_from(loop);
  for (const Expr& result : body(given)) block.AppendResult(*result.value());
  builder_ = outside;
  return ResultsOf(loop);
}

Exprs Site::Adopt(Block& block, const Exprs& arguments) {
  for (Value& argument : block.arguments()) {
    argument.ReplaceAllUsesWith(*arguments.at(argument.index()).value());
  }
  for (Node& node : block.nodes()) node.MoveBefore(builder_.anchor());
  Exprs results;
  for (Value* result : block.results()) results.emplace_back(*this, result);
  return results;
}

Expr Site::Constant(const Tensor& tensor) { return {*this, builder_.Constant(tensor)}; }
Expr Site::Ints(const Shape& values) { return Constant(Tensor::Vector(values)); }
Expr Site::Int(int64_t value) { return Constant(Tensor::Scalar(value)); }

}  // namespace tenon::onnx::opsets
