#include "tenon/onnx/ops.h"

#include <algorithm>
#include <cmath>

#include "tenon/ir/context.h"
#include "tenon/onnx/runtime_operators.h"

namespace tenon::onnx {
namespace {

// How an attribute's value is written as an operand.
enum class Form : uint8_t { kInts, kLikeData, kFloat32 };

struct MovedArgument {
  OpName op;
  std::string_view name;
  int64_t since;
  size_t index;
  Form form = Form::kInts;
};

constexpr MovedArgument kMovedArguments[] = {
    {kSqueeze, "axes", 13, 1},
    {kUnsqueeze, "axes", 13, 1},
    {kReshape, "shape", 5, 1},
    {kSplit, "split", 13, 1},
    {kSlice, "starts", 10, 1},
    {kSlice, "ends", 10, 2},
    {kSlice, "axes", 10, 3},
    {kSlice, "steps", 10, 4},
    {kPad, "pads", 11, 1},
    {kPad, "value", 11, 2, Form::kLikeData},
    {kPad, "axes", 18, 3},
    {kClip, "min", 11, 1, Form::kLikeData},
    {kClip, "max", 11, 2, Form::kLikeData},
    {kTopK, "k", 10, 1},
    {kDropout, "ratio", 12, 1, Form::kFloat32},
    {kUpsample, "scales", 9, 1, Form::kFloat32},
    {kReduceSum, "axes", 13, 1},
    {kReduceL1, "axes", 18, 1},
    {kReduceL2, "axes", 18, 1},
    {kReduceLogSum, "axes", 18, 1},
    {kReduceLogSumExp, "axes", 18, 1},
    {kReduceMax, "axes", 18, 1},
    {kReduceMean, "axes", 18, 1},
    {kReduceMin, "axes", 18, 1},
    {kReduceProd, "axes", 18, 1},
    {kReduceSumSquare, "axes", 18, 1},
};

const MovedArgument* FindMoved(const OpName& op, std::string_view name, int64_t opset) {
  for (const MovedArgument& argument : kMovedArguments) {
    if (argument.op == op && argument.name == name) {
      return opset == 0 || opset >= argument.since ? &argument : nullptr;
    }
  }
  return nullptr;
}

template <class T, class FromTensor, class FromAttribute>
Argument<T> GetArgument(const Node& node, std::string_view name, Caller at, FromTensor from_tensor,
                        FromAttribute from_attribute) {
  if (const auto index = OperandIndex(node.name(), name, node.op().version)) {
    const Value* operand = node.optional_input(*index, at);
    if (operand == nullptr) return {};
    const Tensor* tensor = operand->constant_tensor();
    return {true, tensor != nullptr ? from_tensor(*tensor) : std::nullopt};
  }
  const Attribute* attribute = node.FindAttribute(name, at);
  if (attribute == nullptr) return {};
  return {true, from_attribute(*attribute)};
}

Tensor AsOperand(const Attribute& value, Form form, Operands inputs, Caller at) {
  if (value.kind() == AttributeKind::kTensor) return value.AsTensor();
  if (form == Form::kInts) {
    return Tensor::Vector(value.kind() == AttributeKind::kInt ? Shape{value.AsInt()}
                                                              : value.AsInts(at));
  }
  const ElementType type =
      form == Form::kFloat32
          ? ElementType::kFloat32
          : Operand(inputs.size() > 0 ? inputs[0] : nullptr, at)->type().element_type();
  if (value.kind() == AttributeKind::kInt)
    return Tensor::FromInts(type, {}, Shape{value.AsInt()}, at);
  if (value.kind() == AttributeKind::kFloats) {
    return Tensor::FromDoubles(type, {std::ssize(value.AsFloats())}, value.AsFloats(), at);
  }
  return Tensor::FromDoubles(type, {}, std::vector{value.AsFloat(at)}, at);
}

}  // namespace

std::optional<size_t> OperandIndex(const OpName& op, std::string_view name, int64_t opset) {
  const MovedArgument* moved = FindMoved(op, name, opset);
  return moved != nullptr ? std::optional(moved->index) : std::nullopt;
}

Argument<std::vector<int64_t>> GetInts(const Node& node, std::string_view name, Caller at) {
  return GetArgument<Shape>(
      node, name, at,
      [](const Tensor& tensor) -> std::optional<Shape> {
        if (!IsInteger(tensor.element_type())) return std::nullopt;
        return tensor.ToInts();
      },
      [](const Attribute& attribute) -> std::optional<Shape> {
        if (attribute.kind() == AttributeKind::kInt) return Shape{attribute.AsInt()};
        if (attribute.kind() == AttributeKind::kInts) return attribute.AsInts();
        return std::nullopt;
      });
}

Argument<double> GetFloat(const Node& node, std::string_view name, Caller at) {
  return GetArgument<double>(
      node, name, at,
      [](const Tensor& tensor) -> std::optional<double> {
        const ElementType type = tensor.element_type();
        if (tensor.size() != 1 || !(IsFloat(type) || IsInteger(type))) return std::nullopt;
        const double value = tensor.DoubleAt(0);
        // A double cannot stand for a larger integer exactly.
        if (IsInteger(type) && std::abs(value) >= 0x1p53) return std::nullopt;
        return value;
      },
      [](const Attribute& attribute) -> std::optional<double> {
        if (attribute.kind() != AttributeKind::kFloat) return std::nullopt;
        return attribute.AsFloat();
      });
}

Node& Create(Builder& builder, const OpName& op, Operands inputs, Attributes arguments,
             Outputs outputs, Caller at) {
  const int64_t opset = builder.graph().opset(op.domain());
  std::vector<Value*> operands(inputs.size());
  for (size_t i = 0; i < operands.size(); ++i) operands[i] = inputs[i];
  std::vector<NamedAttribute> attributes;
  for (const NamedAttribute& argument : arguments) {
    const MovedArgument* moved = FindMoved(op, argument.name, opset);
    if (moved == nullptr || argument.value.is_null()) {
      attributes.push_back(argument);
      continue;
    }
    operands.resize(std::max(operands.size(), moved->index + 1));
    operands[moved->index] =
        builder.Constant(AsOperand(argument.value, moved->form, inputs, at), at);
  }
  return builder.Create(op, operands, attributes, outputs, at);
}

bool HasOperator(const Graph& graph, const OpName& op) {
  const Operator& found = graph.context().GetOperator(op, graph.opset(op.domain()));
  // What ONNX Runtime adds to the default domain is in no opset.
  return found.is_known && !(op.domain().empty() && IsRuntimeOperator(found));
}

}  // namespace tenon::onnx
