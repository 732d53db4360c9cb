#include "passes/onnx/rules/spelt_out_normalization.h"

#include "passes/onnx/rules/rule_support.h"

namespace tenon::onnx::rules {
namespace {

bool IsOverRootOfMean(const Value& value) {
  const Node* node = value.producer();
  return node != nullptr && IsAnyOf(*node, {kDiv, kReciprocal}) &&
         IsRootOfMean(node->input(node->num_inputs() - 1));
}

}  // namespace

bool IsRootOfMean(const Value& value) {
  const Node* root = value.ProducedBy(kSqrt);
  const Node* sum = root != nullptr ? root->input().ProducedBy(kAdd) : nullptr;
  return sum != nullptr && (sum->input(0).ProducedBy(kReduceMean) != nullptr ||
                            sum->input(1).ProducedBy(kReduceMean) != nullptr);
}

bool IsSpeltOutNormalization(const Value& value) {
  // At most: a Mul by the weight, a Cast, and a Mul by the reciprocal.
  std::vector<const Value*> level = {&value};
  for (int depth = 0; depth < 4; ++depth) {
    std::vector<const Value*> above;
    for (const Value* item : level) {
      if (IsOverRootOfMean(*item)) return true;
      const Node* node = item->producer();
      if (node == nullptr || !IsAnyOf(*node, {kMul, kCast})) continue;
      for (const Value* operand : node->inputs()) above.push_back(operand);
    }
    level = std::move(above);
  }
  return false;
}

}  // namespace tenon::onnx::rules
