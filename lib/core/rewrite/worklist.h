#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <cstdint>
#include <functional>
#include <queue>
#include <span>
#include <tuple>
#include <vector>

#include "tenon/ir/journal.h"

namespace tenon {

// Hands out every node of a graph in order, and between them the nodes that were queued again,
// earliest first. So a change spreads forward in one wave, however deep the graph.
class Worklist {
 public:
  explicit Worklist(const Graph& graph);

  // Of the graph at the start: its nodes, and their SizeInPorts.
  size_t initial_size() const { return initial_.size(); }
  int64_t initial_ports() const { return initial_ports_; }

  // A block's boundary stands for its owner. A new node takes the rank of the one that was handed
  // out last.
  void Push(Node& node, bool needs_inference);
  void PushUsers(const Value& value, bool needs_inference);
  // The nodes that may be inferred otherwise after these edits, or may match now.
  void PushConcerned(std::span<const Edit> edits,
                     absl::FunctionRef<bool(const Edit&)> needs_inference);

  // Null when there is nothing left.
  [[gnu::always_inline]] Node* Pop() {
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

  void AddInitial(const Block& block);
  void PushLastUser(const Value* value);
  // Whether the node's first turn is still to come, and so are those of its users.
  bool IsAhead(const Node& node) const;
  // Of the node and what was nested in it at the start.
  uint32_t LastRankIn(const Node& node) const;

  std::vector<Node*> initial_;
  int64_t initial_ports_ = 0;
  absl::flat_hash_map<const Node*, uint32_t> last_ranks_;
  size_t next_ = 0;
  uint32_t current_rank_ = 1;
  std::vector<Entry> entries_;
  std::priority_queue<Queued, std::vector<Queued>, std::greater<>> again_;
};

}  // namespace tenon
