#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "tenon/ir/journal.h"
#include "tenon/verify/checker.h"

namespace tenon::detail {

// The verifier runs the same hooks as inference does. A node is settled if they gave it exactly the
// types that it has, without asking for a fact. Inference can pass over it until an operand
// changes, or a type at the boundary of one of its blocks.
struct SettledNodes {
  // By node id.
  std::vector<bool> is_settled;
  // The nodes that were found unsettled, of which some may be settled or erased by now. Nothing
  // unless every node has been judged.
  std::optional<std::vector<const Node*>> doubtful;
  // That of the module when this was last true.
  uint64_t revision = 0;

  bool AreAll() const {
    return doubtful && std::ranges::all_of(*doubtful, [this](const Node* node) {
             return node->is_erased() || is_settled[node->id()];
           });
  }
};

// Verify and VerifyChanges, which also note the answer for each node that they check.
std::vector<Violation> Verify(const Module& module, SettledNodes& settled);
std::vector<Violation> VerifyChanges(const Savepoint& savepoint, SettledNodes& settled);

}  // namespace tenon::detail
