#pragma once

// A rule builds before its first root, but what it matched among users may lie anywhere:
//
//   q = dot(x, a)                  b = const()
//   u = neg(q)           ->        q, k = dots(x, a, b)
//   b = const()                    u = neg(q)
//   k = dot(x, b)
//
// This moves nodes until each operand that the rewrite gave a node is defined before that node.
// Only new nodes and constants change their block. A node that has an effect, or touches memory
// that is written, stays where it is. Each answer is why that cannot be done, or else empty.

#include <absl/container/flat_hash_set.h>

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "tenon/ir/journal.h"
#include "tenon/ir/mutable_values.h"

namespace tenon {

class Placement {
 public:
  // Make it once the rule has built all its nodes.
  Placement(const Savepoint& rewrite, const Node& root, Caller at);

  // Whether the new nodes, which stand before `root`, can do the work of those that they replace.
  std::string_view CheckEffects(Node& root, std::span<Node* const> replaced) const;
  // Asks for that too.
  void Show(Value& value, Node& user) { edges_.push_back({&value, &user}); }
  std::string_view Run();

  // A new value, and the block that had the value which it replaces.
  struct Successor {
    const Value* value;
    const Block* home;
  };
  // After Run: whether each new node that can fail runs only if all that it replaces did.
  std::string_view CheckSpeculation(std::span<const Successor> successors) const;

 private:
  struct Edge {
    Value* value;
    Node* user;
  };

  bool IsPinned(const Node& node) const;
  void CollectEdges();
  std::string_view MendScope(const Edge& edge);
  std::string_view MendOrder(const Edge& edge);

  const Savepoint& rewrite_;
  Caller at_;
  std::shared_ptr<const MutableValues> written_;
  absl::flat_hash_set<const Node*> new_nodes_;
  // Those of them that had to follow an operand into its block.
  absl::flat_hash_set<const Node*> sunk_;
  std::vector<Edge> edges_;
};

}  // namespace tenon
