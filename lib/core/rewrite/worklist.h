#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <functional>
#include <queue>
#include <ranges>
#include <tuple>
#include <vector>

#include "tenon/ir/module.h"

namespace tenon {

// Hands out every node of a graph in order, and between them the nodes that were queued again,
// earliest first. So a change spreads forward in one wave, however deep the graph.
class Worklist {
 public:
  explicit Worklist(const Graph& graph) : initial_(graph.Walk().ToVector()) {
    entries_.resize(graph.module().node_id_limit());
    std::vector<const Node*> owners;
    for (size_t i = 0; i < initial_.size(); ++i) {
      if (initial_[i]->num_blocks() > 0) owners.push_back(initial_[i]);
      entries_[initial_[i]->id()] = {.rank = static_cast<uint32_t>(i + 1), .is_queued = true};
    }
    for (const Node* node : owners | std::views::reverse) {
      uint32_t last = entries_[node->id()].rank;
      for (const Block& block : node->children()) {
        if (block.last() != nullptr) last = LastRankIn(*block.last());
      }
      last_ranks_[node] = last;
    }
  }

  const std::vector<Node*>& initial_nodes() const { return initial_; }

  // A new node takes the rank of the one that was handed out last.
  void Push(Node& node, bool needs_inference) {
    if (node.id() >= entries_.size()) entries_.resize(node.module().node_id_limit());
    Entry& entry = entries_[node.id()];
    entry.needs_inference |= needs_inference;
    if (entry.is_queued) return;
    entry.is_queued = true;
    if (entry.rank == 0) entry.rank = node.is_boundary() ? kLastRank : current_rank_;
    // An owner is inferred with all that is nested in it, so it waits for the wave to leave its
    // blocks, and does not come again for each of their results.
    again_.emplace(entry.rank < current_rank_ ? LastRankIn(node) : entry.rank, node.id(), &node);
  }

  // Null when there is nothing left.
  Node* Pop() {
    Node* node = nullptr;
    if (!again_.empty() && (next_ == initial_.size() || std::get<0>(again_.top()) <= next_)) {
      node = std::get<2>(again_.top());
      again_.pop();
    } else if (next_ < initial_.size()) {
      node = initial_[next_++];
    } else {
      return nullptr;
    }
    entries_[node->id()].is_queued = false;
    current_rank_ = entries_[node->id()].rank;
    return node;
  }

  // Whether the node's first turn is still to come, and so are those of its users.
  bool IsAhead(const Node& node) const {
    return node.id() < entries_.size() && entries_[node.id()].rank > next_;
  }

  // Says whether the node's operands changed since it was inferred, and forgets that.
  bool TakeNeedsInference(const Node& node) {
    return node.id() < entries_.size() && std::exchange(entries_[node.id()].needs_inference, false);
  }

 private:
  static constexpr uint32_t kLastRank = ~uint32_t{0};
  struct Entry {
    uint32_t rank = 0;
    bool is_queued = false;
    bool needs_inference = false;
  };
  // The id breaks ties, so the pointer is never compared.
  using Queued = std::tuple<uint32_t, uint32_t, Node*>;

  // Of the node and what was nested in it at the start.
  uint32_t LastRankIn(const Node& node) const {
    const auto found = node.num_blocks() > 0 ? last_ranks_.find(&node) : last_ranks_.end();
    return found != last_ranks_.end() ? found->second : entries_[node.id()].rank;
  }

  std::vector<Node*> initial_;
  absl::flat_hash_map<const Node*, uint32_t> last_ranks_;
  size_t next_ = 0;
  uint32_t current_rank_ = 1;
  std::vector<Entry> entries_;
  std::priority_queue<Queued, std::vector<Queued>, std::greater<>> again_;
};

}  // namespace tenon
