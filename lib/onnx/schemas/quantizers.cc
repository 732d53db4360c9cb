#include "tenon/ir/module.h"
#include "tenon/onnx/descriptions.h"
#include "tenon/onnx/op_names.h"

namespace tenon::onnx {
namespace {

constexpr OpName kRuntimeQuantize("com.microsoft", "QuantizeLinear");
constexpr OpName kRuntimeDequantize("com.microsoft", "DequantizeLinear");

}  // namespace

bool MayBeQuantized(const Module& module) {
  return module.MayHave(kDequantizeLinear) || module.MayHave(kQuantizeLinear) ||
         module.MayHave(kDynamicQuantizeLinear) || module.MayHave(kRuntimeQuantize) ||
         module.MayHave(kRuntimeDequantize);
}

bool Quantizes(const OpName& op) {
  return op == kQuantizeLinear || op == kDynamicQuantizeLinear || op == kRuntimeQuantize;
}

bool Dequantizes(const OpName& op) { return op == kDequantizeLinear || op == kRuntimeDequantize; }

}  // namespace tenon::onnx
