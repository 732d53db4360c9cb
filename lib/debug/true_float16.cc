#include "lib/debug/true_float16.h"

#include "tenon/ir/clone.h"
#include "tenon/ir/traits.h"
#include "tenon/onnx/ops.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/shape/inference.h"

namespace tenon::debug {
namespace {

bool IsFloat16Tensor(const Value& value) {
  return value.type().is_tensor() && value.type().element_type() == ElementType::kFloat16;
}

// The runtime has a float16 Identity, but widens even that if all its neighbours are widened. Each
// of two in a row keeps the other narrow.
void PinToFloat16(Value& value) {
  Builder builder = Builder::After(*value.producer());
  Node& first = builder.Create(onnx::kIdentity, {value});
  value.ReplaceAllUsesExcept(builder.Emit(onnx::kIdentity, {first.output()}), first);
}

}  // namespace

bool HasFloat16Values(const Module& module) {
  for (const Graph* graph : module.graphs()) {
    for (const Node& node : graph->Walk()) {
      for (const Value& output : node.outputs()) {
        if (IsFloat16Tensor(output)) return true;
      }
    }
  }
  return false;
}

std::unique_ptr<Module> WithTrueFloat16(const Module& module) {
  if (!HasFloat16Values(module) || !onnx::HasOperator(module.main(), onnx::kIdentity)) {
    return nullptr;
  }
  std::unique_ptr<Module> copy = Clone(module);
  // The values of a function have no types.
  if (!copy->functions().empty() && RunPasses(*copy, "inline-functions").ok()) {
    InferTypes(copy->main());
  }
  for (const Node& node : copy->main().Walk()) {
    if (HasTrait(node, Trait::kMovesData)) continue;
    for (Value& output : node.outputs()) {
      if (IsFloat16Tensor(output) && output.constant() == nullptr) PinToFloat16(output);
    }
  }
  return copy;
}

}  // namespace tenon::debug
