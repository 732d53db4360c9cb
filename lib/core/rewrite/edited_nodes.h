#pragma once

#include <vector>

#include "lib/core/analysis/inferrer.h"
#include "tenon/ir/journal.h"

namespace tenon {

// The operand was swapped for an equal one, as ReplaceWith does to the root's users.
inline bool IsRedirection(const Edit& edit) {
  return edit.kind() == EditKind::kSetInput && edit.value() != nullptr &&
         (edit.value()->is_erased() || edit.node().is_boundary());
}

// Verifies and infers the nodes that a rewrite made or changed, with as few calls of their hooks as
// that takes.
class EditedNodes {
 public:
  EditedNodes(Inferrer& inferrer, const ShapeFacts& facts, bool infers_shapes)
      : inferrer_(inferrer), facts_(facts), infers_shapes_(infers_shapes) {}

  // Finds a rule's fault at once, before another rule builds on it or inference explains it away.
  std::vector<Violation> Check(const Savepoint& rewrite);
  // Whether the edited node may be inferred otherwise than it last was.
  bool NeedsInference(const Edit& edit) const;
  // The next edits may be the folder's, which are not checked.
  void EndRewrite() { are_new_ones_inferred_ = false; }

 private:
  Inferrer& inferrer_;
  const ShapeFacts& facts_;
  bool infers_shapes_;
  bool are_new_ones_inferred_ = false;
};

}  // namespace tenon
