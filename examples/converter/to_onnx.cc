// Each operator in ONNX's terms. With these, any ONNX runtime can say whether the converted model
// still computes what the original does.

#include "npu.h"
#include "tenon/onnx/ops.h"
#include "tenon/passes/legalize.h"

namespace npu {
namespace {

using namespace tenon;

Operand Transpose(Builder& builder, Value& value, const Shape& order) {
  return builder.Emit(onnx::kTranspose, {value}, {{"perm", order}});
}

Operand ExpandOnImages(const Node& node, Builder& builder) {
  const Operand image = Transpose(builder, node.input(), kToNchw);
  if (node.Is(kMean)) return builder.Emit(onnx::kGlobalAveragePool, {image});
  if (node.Is(kMaxPool)) {
    return builder.Emit(onnx::kMaxPool, {image},
                        {{"kernel_shape", node.attribute("window")},
                         {"strides", node.attribute("strides")},
                         {"pads", node.attribute("pads")}});
  }
  std::vector<Value*> inputs = {image, Transpose(builder, node.input(1), kToNchw)};
  if (Value* bias = node.optional_input(2)) inputs.push_back(bias);
  return builder.Emit(onnx::kConv, inputs,
                      {{"strides", node.attribute("strides")},
                       {"pads", node.attribute("pads")},
                       {"dilations", node.attribute("dilations")},
                       {"group", node.IntOr("group", 1)}});
}

Operand ExpandWithoutActivation(const Node& node, Builder& builder) {
  if (node.Is(kCopy)) return node.input();
  if (node.Is(kAdd)) return builder.Emit(onnx::kAdd, node.inputs());
  if (node.Is(kMul)) return builder.Emit(onnx::kMul, node.inputs());
  if (node.Is(kDense)) return builder.Emit(onnx::kGemm, node.inputs(), {{"transB", 1}});
  if (node.Is(kPackWeights)) return Transpose(builder, node.input(), kToNhwc);
  return Transpose(builder, ExpandOnImages(node, builder), kToNhwc);
}

Operand Activate(Builder& builder, Value& value, const Activation& activation) {
  if (activation.kind == Activation::Kind::kRelu) return builder.Emit(onnx::kRelu, {value});
  if (activation.kind == Activation::Kind::kSigmoid) return builder.Emit(onnx::kSigmoid, {value});
  return builder.Emit(onnx::kHardSigmoid, {value},
                      {{"alpha", activation.slope}, {"beta", activation.offset}});
}

absl::Status ToOnnx(Graph& graph, PassContext& context) {
  const auto is_onnx = [](const Node& node) { return !node.name().domain().starts_with("npu"); };
  const absl::Status status = Legalize(graph, context, {.name = "ONNX", .is_legal = is_onnx});
  if (graph.opset(kKernelDomain) != 0) graph.SetOpset(kKernelDomain, 0);
  return status;
}

}  // namespace

std::optional<std::vector<Value*>> ExpandToOnnx(const Node& node, Builder& builder) {
  const Operand result = ExpandWithoutActivation(node, builder);
  const std::optional<Activation> activation =
      kActivationKind.Get(node.FindAttribute("activation"));
  return std::vector<Value*>{activation ? Activate(builder, result, *activation) : result};
}

void RegisterToOnnx(Registry& registry) {
  registry.AddPass("npu-to-onnx", "Expands instructions to ONNX operators", ToOnnx);
}

}  // namespace npu
