#pragma once

#include <vector>

#include "lib/core/ir/editor.h"

namespace tenon {

// Visits the nodes at every depth, and each block's boundary after its nodes.
template <class Visit>
void ForEachNode(const Block& block, const Visit& visit) {
  for (const Node* node = block.first(); node != nullptr; node = node->next()) {
    visit(*node);
    for (const Block* child : detail::Editor::Blocks(*node)) ForEachNode(*child, visit);
  }
  visit(block.boundary());
}

// The live nodes whose checks read something that the edits changed. `has_invariants` says whether
// a user's checks run too, which may read more of an operand than the operator's do.
std::vector<const Node*> FindAffectedNodes(const Savepoint& savepoint, bool has_invariants);

// Whether no operator's hook can tell the two apart as operands.
bool LookAlike(const Value& a, const Value& b);

}  // namespace tenon
