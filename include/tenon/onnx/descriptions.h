#pragma once

// What a model says of its parts besides what they compute. A pass must keep it true.

#include <string_view>

#include "tenon/ir/node.h"

namespace tenon::onnx {

namespace key {

/// The annotation with the device configurations of the module, or of a node.
inline constexpr std::string_view kDevices = "onnx.devices";
/// On a node whose device configuration says how operands or results are sharded.
inline constexpr std::string_view kSharded = "onnx.sharded";
/// On a value that has a quantization annotation, and on a block for those that name no value.
inline constexpr std::string_view kQuantization = "onnx.quantization";
/// On a value that another part of the file refers to by name.
inline constexpr std::string_view kReferent = "onnx.referent";

/// Whether an annotation of the file describes the value, or names it.
inline bool IsDescribed(const Value& value) {
  const Attributes notes = value.annotations();
  return notes.Find(kQuantization) != nullptr || notes.Find(kReferent) != nullptr;
}

}  // namespace key

/// False only if the module has neither of the two below.
bool MayBeQuantized(const Module& module);

/// Whether it is ONNX's or ONNX Runtime's QuantizeLinear, or their DequantizeLinear. Back ends read
/// those as a part of the layer beside them.
bool Quantizes(const OpName& op);
bool Dequantizes(const OpName& op);

/// Whether the node is a Loop that stacks values, and may make no trip. ONNX Runtime then takes the
/// stack's shape from what the body declares.
bool MayStackNothing(const Node& node);

/// `declared`, with the inferred size for each number that is left over from when the model's
/// inputs had fixed sizes.
Type WithoutStaleNumbers(Type declared, Type inferred);

}  // namespace tenon::onnx
