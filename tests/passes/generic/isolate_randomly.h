#pragma once

#include <random>
#include <vector>

#include "tenon/passes/surgery.h"

namespace tenon {

// Tries so many times to move most nodes of a short stretch into a node of `op`. Returns how often
// it did.
inline int IsolateRandomly(Graph& graph, const OpName& op, int tries, std::mt19937& random,
                           const OutlineOptions& options = {}) {
  int made = 0;
  for (; tries > 0; --tries) {
    const std::vector<Node*> all = graph.Walk().ToVector();
    std::vector<Node*> nodes = {all[random() % all.size()]};
    Node* next = nodes[0]->next();
    for (size_t left = random() % 8; next != nullptr && left > 0; next = next->next(), --left) {
      if (random() % 8 != 0) nodes.push_back(next);
    }
    made += Isolate(nodes, op, {}, options).ok() ? 1 : 0;
  }
  return made;
}

}  // namespace tenon
