#include "lib/core/rewrite/placement.h"

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include <algorithm>

#include "lib/core/pass/shared_table.h"
#include "lib/core/rewrite/program_order.h"
#include "tenon/ir/control_flow.h"
#include "tenon/rewrite/speculation.h"

namespace tenon {
namespace {

constexpr std::string_view kMakesCycle = "its replacement would depend on itself";
constexpr std::string_view kCrossesEffect = "its replacement would have to cross an effect";
constexpr std::string_view kHasNoPlace =
    "no block has the operands of its replacement and is seen by all the users";
constexpr std::string_view kMayFailElsewhere =
    "its replacement may fail, and would run where a node that it replaces did not";

using NodeVisitor = absl::FunctionRef<void(Node&)>;

// Also those of the values that its blocks capture.
void ForEachFeeder(const Node& node, const Block& block, NodeVisitor visit) {
  for (const Value* operand : node.inputs()) {
    Node* producer = operand != nullptr ? operand->producer() : nullptr;
    if (producer != nullptr && &producer->block() == &block) visit(*producer);
  }
  for (const Block& child : node.children()) {
    for (const Node* inner = child.first(); inner != nullptr; inner = inner->next()) {
      ForEachFeeder(*inner, block, visit);
    }
    ForEachFeeder(child.boundary(), block, visit);
  }
}

// `start` and all that `step` leads to from there, in their order. They are in one block.
std::vector<Node*> Closure(Node& start, absl::FunctionRef<void(Node&, NodeVisitor)> step) {
  std::vector<Node*> nodes = {&start};
  absl::flat_hash_set<const Node*> seen = {&start};
  for (size_t i = 0; i < nodes.size(); ++i) {
    step(*nodes[i], [&](Node& next) {
      if (seen.insert(&next).second) nodes.push_back(&next);
    });
  }
  std::ranges::sort(nodes, ComesFirst);
  return nodes;
}

bool LeavesIsolation(const Block& inner, const Block& outer) {
  for (const Block* block = &inner; block != &outer; block = &block->owner()->block()) {
    if (block->owner()->def().isolated) return true;
  }
  return false;
}

bool RunsWhenever(const Block& block, const Block& other) {
  const Block& around = BlockAroundBoth(block, other);
  for (const Block* inner = &block; inner != &around; inner = &inner->owner()->block()) {
    const std::optional<ControlFlow> flow = ControlFlow::Of(*inner->owner());
    if (!flow || flow->is_loop() || inner->owner()->num_blocks() != 1) return false;
  }
  return true;
}

bool MayRunInVain(const Node& node) {
  if (node.def().role == Role::kConstant) return true;
  const auto* table = detail::FindShared<Speculation>(node.module().context().registry());
  if (table == nullptr) return false;
  const auto found = table->cannot_fail.find(node.name().domain());
  return found != table->cannot_fail.end() && found->second(node);
}

}  // namespace

Placement::Placement(const Savepoint& rewrite, const Node& root, Caller at)
    : rewrite_(rewrite), at_(at), written_(root.graph().Analysis<MutableValues>()) {
  for (const Edit& edit : rewrite.edits()) {
    if (edit.kind() == EditKind::kCreate) new_nodes_.insert(&edit.node());
  }
}

bool Placement::IsPinned(const Node& node) const {
  return node.effects() != Effects::kNone || written_->Touches(node);
}

std::string_view Placement::CheckEffects(Node& root, std::span<Node* const> replaced) const {
  const auto is_pinned = [this](const Node* node) { return !node->is_erased() && IsPinned(*node); };
  if (std::ranges::none_of(replaced, is_pinned) && std::ranges::none_of(new_nodes_, is_pinned)) {
    return {};
  }
  const Node* first = &root;
  const Node* last = &root;
  for (const Node* node : replaced) {
    if (&node->block() != &root.block()) return kCrossesEffect;
    if (node->IsBefore(*first)) first = node;
    if (last->IsBefore(*node)) last = node;
  }
  const absl::flat_hash_set<const Node*> old_nodes(replaced.begin(), replaced.end());
  for (const Node* node = first; node != last->next(); node = node->next()) {
    const bool takes_part =
        new_nodes_.contains(node) || old_nodes.contains(node) || (node == &root && node == last);
    if (!takes_part && node->effects() != Effects::kNone) return kCrossesEffect;
  }
  return {};
}

void Placement::CollectEdges() {
  const auto add = [this](Node& user, size_t slot) {
    if (Value* operand = user.optional_input(slot)) Show(*operand, user);
  };
  for (const Edit& edit : rewrite_.edits()) {
    Node& node = edit.node();
    if (node.is_erased()) continue;
    if (edit.kind() == EditKind::kCreate) {
      for (size_t i = 0; i < node.num_inputs(); ++i) add(node, i);
    } else if (edit.kind() == EditKind::kSetInput || edit.kind() == EditKind::kInsertInput) {
      add(node, edit.index());
    }
  }
  // That is a fault of the rule, and the verifier's to report.
  std::erase_if(edges_, [](const Edge& edge) {
    return edge.value->is_erased() || &edge.value->block().graph() != &edge.user->graph();
  });
  std::ranges::stable_sort(edges_, ComesFirst, &Edge::user);
}

// The value is in a block that does not contain its user.
std::string_view Placement::MendScope(const Edge& edge) {
  const Block& home = edge.value->block();
  Node* source = edge.value->producer();
  if (source != nullptr && !sunk_.contains(source) &&
      (new_nodes_.contains(source) || edge.value->constant() != nullptr)) {
    const Block& around = BlockAroundBoth(home, edge.user->block());
    if (LeavesIsolation(home, around)) return kHasNoPlace;
    if (IsPinned(*source)) return kCrossesEffect;
    source->MoveBefore(AnchorIn(around, *source), at_);
    return {};
  }
  Node* user = edge.user;
  while (new_nodes_.contains(user->block().owner())) user = user->block().owner();
  const bool has_sunk = !sunk_.insert(user).second;
  if (!new_nodes_.contains(user) || (has_sunk && !user->block().Contains(home))) return kHasNoPlace;
  if (IsPinned(*user)) return kCrossesEffect;
  if (source != nullptr) {
    user->MoveAfter(*source, at_);
  } else {
    user->MoveBefore(home.first() != nullptr ? *home.first() : home.boundary(), at_);
  }
  return {};
}

// It breaks no edge that was in order. What the value needs is pulled up before its user. If some
// of that is pinned, it is pulled up only so far, and the user is pushed down with what needs that.
std::string_view Placement::MendOrder(const Edge& edge) {
  Node* source = edge.value->producer();
  if (source == nullptr) return {};
  const Block& block = source->block();
  Node& user = AnchorIn(block, *edge.user);
  if (source->IsBefore(user)) return {};

  const std::vector<Node*> needed = Closure(*source, [&](const Node& node, NodeVisitor add) {
    ForEachFeeder(node, block, [&](Node& feeder) {
      if (!feeder.IsBefore(user)) add(feeder);
    });
  });
  if (needed.front() == &user) return kMakesCycle;
  const auto pinned = std::find_if(needed.rbegin(), needed.rend(),
                                   [this](const Node* node) { return IsPinned(*node); });
  if (pinned == needed.rend()) {
    for (Node* node : needed) node->MoveBefore(user, at_);
    return {};
  }

  Node* last = *pinned;
  const std::vector<Node*> waiting = Closure(user, [&](const Node& node, NodeVisitor add) {
    for (const Value& output : node.outputs()) {
      for (const Use& use : output.uses()) {
        Node& reader = AnchorIn(block, use.user());
        if (user.IsBefore(reader) && reader.IsBefore(*last)) add(reader);
      }
    }
  });
  if (std::ranges::any_of(waiting, [this](const Node* node) { return IsPinned(*node); })) {
    return kCrossesEffect;
  }
  std::vector<Node*> moving(pinned.base(), needed.end());
  moving.insert(moving.end(), waiting.begin(), waiting.end());
  for (Node* node : moving) node->MoveAfter(*std::exchange(last, node), at_);
  return {};
}

std::string_view Placement::Run() {
  CollectEdges();
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (const Edge& edge : edges_) {
      if (edge.value->block().Contains(edge.user->block())) continue;
      if (const std::string_view refusal = MendScope(edge); !refusal.empty()) return refusal;
      has_moved = true;
    }
  }
  for (const Edge& edge : edges_) {
    if (const std::string_view refusal = MendOrder(edge); !refusal.empty()) return refusal;
    if (!edge.user->CanSee(*edge.value)) return kHasNoPlace;
  }
  return {};
}

std::string_view Placement::CheckSpeculation(std::span<const Successor> successors) const {
  absl::flat_hash_set<std::pair<const Node*, const Block*>> seen;
  absl::InlinedVector<Successor, 8> pending(successors.begin(), successors.end());
  while (!pending.empty()) {
    const auto [value, home] = pending.back();
    pending.pop_back();
    if (value == nullptr || value->is_erased() || home->is_erased()) continue;
    const Node* node = value->producer();
    if (!new_nodes_.contains(node) || !seen.emplace(node, home).second) continue;
    if (!RunsWhenever(*home, node->block()) && !MayRunInVain(*node)) return kMayFailElsewhere;
    for (const Value* operand : node->inputs()) pending.push_back({operand, home});
    for (const Block& child : node->children()) {
      for (const Value* result : child.results()) pending.push_back({result, home});
    }
  }
  return {};
}

}  // namespace tenon
