#include "tenon/onnx/descriptions.h"
#include "tenon/onnx/op_names.h"

namespace tenon::onnx {
namespace {

constexpr OpName kRuntimeQuantize("com.microsoft", "QuantizeLinear");
constexpr OpName kRuntimeDequantize("com.microsoft", "DequantizeLinear");

}  // namespace

bool Quantizes(const OpName& op) {
  return op == kQuantizeLinear || op == kDynamicQuantizeLinear || op == kRuntimeQuantize;
}

bool Dequantizes(const OpName& op) { return op == kDequantizeLinear || op == kRuntimeDequantize; }

}  // namespace tenon::onnx
