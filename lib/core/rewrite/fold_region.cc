#include "lib/core/rewrite/fold_region.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "tenon/ir/weights.h"

namespace tenon {
namespace {

constexpr size_t kMaxNodes = 64;
constexpr int64_t kMaxUses = 64;
// More than any budget that a result could use, and a sum of many does not overflow.
constexpr int64_t kHuge = int64_t{1} << 40;

int64_t ExpectedBytes(const Value& value) {
  if (value.constant() != nullptr) return BytesOf(value.constant());
  const std::optional<Shape> shape = value.type().static_shape();
  const ElementType type = value.type().element_type();
  if (!shape || BitWidth(type) == 0) return kHuge;
  return std::min(CountBytes(type, *shape).value_or(kHuge), kHuge);
}

// Stops counting once it is past kMaxUses.
int64_t CountUses(const Value& value) {
  int64_t count = 0;
  for (auto use = value.uses().begin(); use != UseRange::end() && count <= kMaxUses; ++use) ++count;
  return count;
}

// All that could follow from folding `first`, and from folding the readers of its largest operand.
FoldRegion Grow(Node& first, absl::FunctionRef<bool(const Node&)> has_kernel) {
  FoldRegion region;
  absl::flat_hash_set<const Node*> members;
  std::vector<const Value*> known;
  const auto add = [&](Node& node) {
    region.nodes.push_back(&node);
    members.insert(&node);
    for (const Value& output : node.outputs()) known.push_back(&output);
  };
  const auto is_known = [&](const Value* input) {
    return input == nullptr || input->constant() != nullptr || members.contains(input->producer());
  };
  for (const Value* input : first.inputs()) {
    if (input == nullptr) continue;
    if (known.empty() || ExpectedBytes(*input) > ExpectedBytes(*known[0])) known = {input};
  }
  // Another reader of the operand only helps if all of them go.
  const auto can_go = [&](const Use& use) {
    return has_kernel(use.user()) && std::ranges::all_of(use.user().inputs(), is_known);
  };
  if (!known.empty() &&
      (CountUses(*known[0]) > kMaxUses || !std::ranges::all_of(known[0]->uses(), can_go))) {
    known.clear();
  }
  add(first);
  for (size_t next = 0; next < known.size(); ++next) {
    if (CountUses(*known[next]) > kMaxUses) continue;
    for (const Use& use : known[next]->uses()) {
      if (region.nodes.size() == kMaxNodes) return region;
      if (members.contains(&use.user())) continue;
      if (can_go(use)) {
        add(use.user());
      } else {
        region.blocked.push_back(&use.user());
      }
    }
  }
  return region;
}

// The most nodes from the front whose results take no more than `room` beyond what they free.
size_t LongestFit(const std::vector<Node*>& nodes, int64_t room, int64_t scratch) {
  absl::flat_hash_map<const Value*, int64_t> uses_left;
  int64_t made = 0;
  int64_t freed = 0;
  size_t fit = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const Value& output : nodes[i]->outputs()) {
      if (output.has_uses()) made += ExpectedBytes(output);
    }
    for (const Value* input : nodes[i]->inputs()) {
      if (input == nullptr) continue;
      int64_t& left = uses_left.try_emplace(input, CountUses(*input)).first->second;
      if (left <= kMaxUses) --left;
      if (left == 0) freed += ExpectedBytes(*input);
    }
    if (made > room + scratch) break;
    if (made - freed <= room) fit = i + 1;
  }
  return fit;
}

}  // namespace

int64_t BytesOf(const Attribute* constant) {
  if (constant == nullptr || constant->kind() != AttributeKind::kTensor) return 0;
  const Tensor& tensor = constant->AsTensor();
  if (tensor.element_type() != ElementType::kString) return NumBytes(tensor);
  int64_t bytes = 0;
  for (const std::string& text : tensor.strings()) bytes += std::ssize(text) + 1;
  return bytes;
}

FoldRegion FindFoldRegion(Node& first, int64_t room, int64_t scratch,
                          absl::FunctionRef<bool(const Node&)> has_kernel) {
  FoldRegion region = Grow(first, has_kernel);
  const size_t fit = LongestFit(region.nodes, room, scratch);
  region.nodes.resize(fit > 1 ? fit : 0);
  return region;
}

}  // namespace tenon
