#include "passes/onnx/spelt_out_normalization.h"

#include <algorithm>

#include "passes/onnx/rule_support.h"

namespace tenon::onnx::rules {
namespace {

bool IsRootOfMean(const Value& value) {
  const Node* root = value.ProducedBy(kSqrt);
  const Node* sum = root != nullptr ? root->input().ProducedBy(kAdd) : nullptr;
  return sum != nullptr && (sum->input(0).ProducedBy(kReduceMean) != nullptr ||
                            sum->input(1).ProducedBy(kReduceMean) != nullptr);
}

bool IsOverRootOfMean(const Value& value) {
  const Node* node = value.producer();
  return node != nullptr && IsAnyOf(*node, {kDiv, kReciprocal}) &&
         IsRootOfMean(node->input(node->num_inputs() - 1));
}

// The runtime removes these before it fuses.
bool IsNoOpToRuntime(const Node& node) {
  return node.Is(kIdentity) ||
         (node.Is(kCast) && ElementOf(node.input()) == ElementOf(node.output()));
}

bool IsCastOrNoOp(const Node& node) { return IsAnyOf(node, {kCast, kIdentity}); }

// `value` before the nodes that `is_skipped` accepts.
const Value& Behind(const Value& value, bool (*is_skipped)(const Node&)) {
  const Value* source = &value;
  while (source->producer() != nullptr && !source->is_erased() && is_skipped(*source->producer())) {
    source = &source->producer()->input();
  }
  return *source;
}

// An `op` that makes one of the node's operands, but for casts.
const Node* OperandOf(const Node* node, const OpName& op) {
  if (node == nullptr) return nullptr;
  for (const Value* operand : node->inputs()) {
    const Node* producer =
        operand != nullptr ? Behind(*operand, IsCastOrNoOp).ProducedBy(op) : nullptr;
    if (producer != nullptr) return producer;
  }
  return nullptr;
}

// An `op` that reads the node's result, but for casts. The runtime allows no node of the chain more
// than two users, and a rewrite under way may add as many.
const Node* ReaderOf(const Node* node, const OpName& op) {
  constexpr size_t kMostUsers = 4;
  while (node != nullptr && node->num_outputs() > 0) {
    const auto users = Users(node->output(), kMostUsers);
    if (!users) break;
    node = nullptr;
    for (const Node* user : *users) {
      if (user->Is(op) && user->has_uses()) return user;
      if (IsCastOrNoOp(*user) && user->has_uses()) node = user;
    }
  }
  return nullptr;
}

// The nodes of the chain around a Sqrt, some of them null. Empty if it is in none.
std::vector<const Node*> ChainAround(const Node* root) {
  const Node* sum = OperandOf(root, kAdd);
  const Node* variance = OperandOf(sum, kReduceMean);
  const Node* power = OperandOf(variance, kPow);
  const Node* quotient = power != nullptr ? ReaderOf(root, kDiv) : nullptr;
  if (quotient == nullptr) return {};
  const Node* mean = OperandOf(OperandOf(power, kSub), kReduceMean);
  const Node* centred = mean != nullptr ? OperandOf(power, kSub) : nullptr;
  const Node* weighted = ReaderOf(quotient, kMul);
  const Node* biased = mean != nullptr ? ReaderOf(weighted, kAdd) : nullptr;
  return {mean, centred, power, variance, sum, root, quotient, weighted, biased};
}

// The chain that the node is in, or nothing.
std::vector<const Node*> ChainWith(const Node& node) {
  static constexpr OpName kOrder[] = {kReduceMean, kSub, kPow, kReduceMean, kAdd,
                                      kSqrt,       kDiv, kMul, kAdd};
  constexpr size_t kRoot = 5;
  for (size_t place = 0; place < std::size(kOrder); ++place) {
    const Node* root = node.Is(kOrder[place]) ? &node : nullptr;
    for (size_t i = place; i < kRoot; ++i) root = ReaderOf(root, kOrder[i + 1]);
    for (size_t i = place; i > kRoot; --i) root = OperandOf(root, kOrder[i - 1]);
    std::vector<const Node*> chain = ChainAround(root);
    if (!chain.empty() && chain[place] == &node) return chain;
  }
  return {};
}

bool CompletesChain(const Edit& edit) {
  const Node& node = edit.node();
  if (node.is_erased() || !MayBeInNormalization(node)) return false;
  if (edit.kind() == EditKind::kCreate) return !ChainWith(node).empty();
  if (edit.kind() != EditKind::kSetInput) return false;
  const Node* reader = &node;
  while (IsCastOrNoOp(*reader) && reader->output().has_one_use()) {
    reader = &reader->output().uses().begin()->user();
  }
  const std::vector<const Node*> chain = ChainWith(*reader);
  if (chain.empty()) return false;
  const Value* operand = node.optional_input(edit.index());
  if (operand == nullptr || edit.value() == nullptr ||
      &Behind(*operand, IsNoOpToRuntime) == &Behind(*edit.value(), IsNoOpToRuntime)) {
    return false;
  }
  const Node* producer = Behind(*operand, IsCastOrNoOp).producer();
  return producer != nullptr && std::ranges::count(chain, producer) > 0;
}

}  // namespace

bool MayBeInNormalization(const Node& node) {
  return IsAnyOf(node, {kAdd, kMul, kDiv, kSub, kPow, kSqrt, kReduceMean}) || IsCastOrNoOp(node);
}

bool CompleteNormalization(std::span<const Edit> edits) {
  return std::ranges::any_of(edits, CompletesChain);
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
