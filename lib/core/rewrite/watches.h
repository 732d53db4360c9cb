#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>
#include <vector>

#include "tenon/ir/journal.h"

namespace tenon {

// A pattern over users can come to match through an edit that is nowhere near its root's operands.
// So an attempt notes what it has looked at, and an edit of that brings its root back. The root
// waits until the wave has passed, so that many edits of one value's users cost it one visit.
class Watches {
 public:
  explicit Watches(size_t num_nodes);

  // Its operator, operands, attributes and types.
  void WatchNode(const Node& node, Node& root) { Append(of_nodes_[&node], root); }
  // Which nodes read it, and their operators, operands and attributes.
  void WatchUsers(const Value& value, Node& root) { Append(of_users_[&value], root); }

  void Update(std::span<const Edit> edits);
  std::vector<Node*> TakeWoken() { return std::exchange(woken_, {}); }

 private:
  static void Append(std::vector<Node*>& roots, Node& root) {
    if (roots.empty() || roots.back() != &root) roots.push_back(&root);
  }
  template <class Map, class Key>
  void Wake(Map& watches, const Key* key);

  absl::flat_hash_map<const Node*, std::vector<Node*>> of_nodes_;
  absl::flat_hash_map<const Value*, std::vector<Node*>> of_users_;
  std::vector<Node*> woken_;
  // How many more roots may be woken in crowds, of which each wave could otherwise wake one.
  int64_t allowance_;
};

}  // namespace tenon
