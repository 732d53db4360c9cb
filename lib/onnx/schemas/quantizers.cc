#include "lib/onnx/schemas/quantizers.h"

#include "tenon/ir/module.h"
#include "tenon/onnx/op_names.h"
#include "tenon/shape/inference.h"

namespace tenon::onnx {
namespace {

constexpr OpName kRuntimeQuantize("com.microsoft", "QuantizeLinear");
constexpr OpName kRuntimeDequantize("com.microsoft", "DequantizeLinear");

void InferRuntimeQuantizer(const Node& node, Inference& inference) {
  ElementType element = inference.input(1).element_type();
  if (node.Is(kRuntimeQuantize)) {
    element =
        node.optional_input(2) != nullptr ? inference.input(2).element_type() : ElementType::kUInt8;
  }
  const Type data = inference.input(0);
  Context& context = inference.context();
  inference.SetOutput(
      0, data.has_rank() ? context.TensorType(element, data.dims()) : context.TensorType(element));
}

}  // namespace

bool Quantizes(const OpName& op) {
  return op == kQuantizeLinear || op == kDynamicQuantizeLinear || op == kRuntimeQuantize;
}

bool Dequantizes(const OpName& op) { return op == kDequantizeLinear || op == kRuntimeDequantize; }

std::optional<OpDef> RuntimeQuantizerDef(const OpName& op, int64_t version) {
  if ((op != kRuntimeQuantize && op != kRuntimeDequantize) || version > 1) return std::nullopt;
  return OpDef{.inputs = {2, 3},
               .outputs = {1, 1},
               .ignores_encodings = true,
               .stays_apart = true,
               .infer = InferRuntimeQuantizer};
}

}  // namespace tenon::onnx
