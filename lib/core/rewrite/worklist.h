#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <queue>
#include <span>
#include <utility>
#include <vector>

#include "lib/core/ir/operands_ahead.h"
#include "lib/core/rewrite/edited_nodes.h"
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
  void PushConcerned(std::span<const Edit> edits, const EditedNodes& edited);

  // Null when there is nothing left.
  [[gnu::always_inline]] Node* Pop() {
    Node* node = nullptr;
    if (!again_.empty() && (next_ == initial_.size() || again_.top().turn >> 32 <= next_)) {
      node = again_.top().node;
      again_.pop();
    } else if (next_ < initial_.size()) {
      const Node* later = initial_[std::min(next_ + kNodesAhead, initial_.size() - 1)];
      __builtin_prefetch(later);
      __builtin_prefetch(later + 1);
      if (prefetches_operands_ && next_ + kNodesAhead < initial_.size()) {
        using detail::OperandsAhead;
        OperandsAhead::ForFirstOperands(*initial_[next_ + kNodesAhead / 2],
                                        OperandsAhead::Prefetch);
      }
      node = initial_[next_++];
    } else {
      return nullptr;
    }
    Entry& entry = entries_[node->id()];
    entry.is_queued = false;
    current_rank_ = entry.rank;
    current_needs_inference_ = std::exchange(entry.needs_inference, false);
    return node;
  }

  // Whether the operands of the node that was handed out last changed since it was inferred.
  bool needs_inference() const { return current_needs_inference_; }

 private:
  static constexpr uint32_t kLastRank = ~uint32_t{0};
  static constexpr size_t kNodesAhead = 16;
  struct Entry {
    uint32_t rank = 0;
    bool is_queued = false;
    bool needs_inference = false;
  };
  struct Queued {
    // The rank, and below it the id, which breaks ties.
    uint64_t turn;
    Node* node;
    bool operator>(const Queued& other) const { return turn > other.turn; }
  };

  void AddInitial(const Block& block);
  void PushLastUser(const Value* value);
  // Whether the node's first turn is still to come, and so are those of its users.
  bool IsAhead(const Node& node) const;
  // Of the node and what was nested in it at the start.
  uint32_t LastRankIn(const Node& node) const;

  std::vector<Node*> initial_;
  int64_t initial_ports_ = 0;
  bool prefetches_operands_;
  // By node id; 0 for a node that had no blocks. Empty if none had any.
  std::vector<uint32_t> last_ranks_;
  size_t next_ = 0;
  uint32_t current_rank_ = 1;
  bool current_needs_inference_ = false;
  std::vector<Entry> entries_;
  std::priority_queue<Queued, std::vector<Queued>, std::greater<>> again_;
};

}  // namespace tenon
