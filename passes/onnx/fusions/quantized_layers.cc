#include "passes/onnx/fusions/quantized_layers.h"

#include <algorithm>

#include "passes/onnx/rules/rule_support.h"
#include "tenon/onnx/descriptions.h"

namespace tenon::onnx::rules {
namespace {

bool IsDequantized(const Value* value) {
  const Node* producer = value != nullptr ? value->producer() : nullptr;
  return producer != nullptr && Dequantizes(producer->name());
}

// Back ends drop these before they look for layers.
bool IsPlainCopy(const Node& node) {
  return IsAnyOf(node, {kIdentity, kDropout}) ||
         (IsAnyOf(node, {kCast, kCastLike}) && ElementOf(node.input()) == ElementOf(node.output()));
}

bool CanBeLayer(const Node& node) {
  return !node.is_boundary() && !node.is_erased() && node.num_blocks() == 0 &&
         !IsAnyOf(node, {kShape, kSize});
}

bool IsQuantizedLayer(const Node& node) {
  return CanBeLayer(node) && std::ranges::any_of(node.inputs(), IsDequantized);
}

bool IsLayerActivation(const Node& node) { return IsAnyOf(node, {kRelu, kClip}); }

bool IsQuantizedAtOnce(const Value& value) {
  return value.AnyUse([](const Use& use) {
    return use.index() == 0 && !use.user().is_boundary() && Quantizes(use.user().name());
  });
}

bool IsQuantizedNext(const Value& value) {
  return IsQuantizedAtOnce(value) || value.AnyUse([](const Use& use) {
    return IsLayerActivation(use.user()) && IsQuantizedAtOnce(use.user().output());
  });
}

// Whether a Quantize of `value` would join a group, or be the twin of another.
bool WouldJoinQuantizer(const Value& value) {
  const Node* producer = value.producer();
  if (producer != nullptr && IsLayerActivation(*producer)) producer = producer->input().producer();
  return (producer != nullptr && IsQuantizedLayer(*producer)) || IsQuantizedAtOnce(value);
}

// As when a Reshape gets a constant target: the two differ only in the sizes that they are given.
bool IsSameLayer(const Node& a, const Node& b) {
  if (a.name() != b.name() || !IsAnyOf(a, {kReshape, kExpand})) return false;
  return &a.input() == &b.input();
}

bool EditChangesLayer(const Edit& edit, const Node* successor) {
  const Node& node = edit.node();
  if (!CanBeLayer(node) || &node == successor) return false;
  switch (edit.kind()) {
    case EditKind::kSetInput: {
      const Value* operand = node.optional_input(edit.index());
      if (IsDequantized(operand) || IsDequantized(edit.value())) return true;
      const bool feeds_quantizer =
          edit.index() == 0 && operand != nullptr &&
          (Quantizes(node.name()) || (IsLayerActivation(node) && IsQuantizedAtOnce(node.output())));
      const Node* producer = feeds_quantizer ? operand->producer() : nullptr;
      return producer != nullptr && IsQuantizedLayer(*producer);
    }
    case EditKind::kEraseInput:
    case EditKind::kCreate:
    case EditKind::kInsertInput:
    case EditKind::kSetOperator:
    case EditKind::kSetAttributes:
      return IsQuantizedLayer(node);
    default:
      return false;
  }
}

}  // namespace

bool IsInQuantizedLayer(const Value& value) {
  return IsDequantized(&value) || IsQuantizedNext(value);
}

bool ChangesQuantizedLayers(const Node& root, const Replacement& replacement,
                            std::span<const Edit> edits) {
  if (!MayBeQuantized(root.module())) return false;
  const Node* successor = nullptr;
  if (!replacement.in_place() && !IsPlainCopy(root)) {
    const std::span<Value* const> values = replacement.values();
    if (IsQuantizedLayer(root)) {
      successor = values.size() == 1 && values[0] != nullptr ? values[0]->producer() : nullptr;
      if (successor == nullptr || !IsSameLayer(root, *successor)) return true;
    }
    for (size_t i = 0; successor == nullptr && i < std::min(values.size(), root.num_outputs());
         ++i) {
      if (values[i] == nullptr) continue;
      if (IsDequantized(values[i]) && root.num_blocks() == 0) return true;
      if (IsQuantizedNext(root.output(i)) && WouldJoinQuantizer(*values[i])) return true;
    }
  }
  return std::ranges::any_of(edits,
                             [&](const Edit& edit) { return EditChangesLayer(edit, successor); });
}

}  // namespace tenon::onnx::rules
