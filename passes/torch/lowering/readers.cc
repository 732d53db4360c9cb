// What a lowering learns from the nodes that read its result.

#include <absl/container/flat_hash_set.h>
#include <absl/strings/match.h>

#include <algorithm>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {
namespace {

// Nodes after one, so that looking ahead stays linear in the graph.
constexpr size_t kMaxFollowed = 256;

bool IsNamed(const Node& node, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, node.name().name()) != names.end();
}

// The value becomes one term among others, or only its type or shape is read.
bool EndsInSum(const Use& use) {
  const Node& user = use.user();
  if (IsNamed(user, {"add", "sub"})) {
    return user.num_inputs() > 1 && user.input(0).constant() == nullptr &&
           user.input(1).constant() == nullptr;
  }
  return absl::StrContains(user.name().name(), "conv") ||
         IsNamed(user, {"linear", "matmul", "mm", "bmm", "addmm", "einsum", "lstm", "gru", "size",
                        "dim", "dtype"}) ||
         (use.index() == 1 && user.name().name().ends_with("_as"));
}

// The node moves or scales its operands, and so does not magnify a small absolute error.
bool PassesErrorOn(const Node& node) {
  const std::string_view name = node.name().name();
  return AliasingOf(node) != Aliasing::kFresh || absl::StrContains(name, "pool") ||
         absl::StrContains(name, "upsample") || absl::StrContains(name, "pad") ||
         IsNamed(node, {"mul", "cat", "stack", "clone", "mean", "relu", "batch_norm",
                        "ListConstruct", "ListUnpack"});
}

// An activation or a normalization: its slope is bounded, and so is the error that it passes on.
bool IsGentleLayer(const Node& node) {
  return IsNamed(
      node, {"elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "mish", "prelu",
             "relu6", "sigmoid", "silu", "tanh", "group_norm", "instance_norm", "layer_norm"});
}

}  // namespace

std::optional<int64_t> UnpackedLength(const Call& c) {
  for (const Use& use : c.node().output().uses()) {
    const Node& user = use.user();
    if (user.Is(kListUnpack) && &user.block() == &c.node().block()) return user.num_outputs();
  }
  return std::nullopt;
}

bool FeedsOnlySums(const Call& c, bool or_outputs) {
  std::vector<const Node*> pending = {&c.node()};
  absl::flat_hash_set<const Node*> seen;
  bool meets_output = false;
  bool meets_layer = false;
  while (!pending.empty()) {
    const Node& node = *pending.back();
    pending.pop_back();
    for (const Value& output : node.outputs()) {
      for (const Use& use : output.uses()) {
        const Node& user = use.user();
        const bool is_output = &user == &c.node().module().main().boundary();
        meets_output |= is_output;
        if (is_output ? or_outputs : EndsInSum(use)) continue;
        if (user.is_boundary() || seen.size() == kMaxFollowed) return false;
        if (!PassesErrorOn(user) && !IsGentleLayer(user)) return false;
        meets_layer |= IsGentleLayer(user);
        if (seen.insert(&user).second) pending.push_back(&user);
      }
    }
  }
  return !meets_output || !meets_layer;
}

}  // namespace tenon::torch
