#pragma once

#include <absl/functional/function_ref.h>

#include <optional>

#include "tenon/ir/journal.h"
#include "tenon/rewrite/rewriter.h"

namespace tenon {

inline bool ChangesComputation(const Edit& edit) { return edit.kind() <= EditKind::kSetAttributes; }

// Operators tell apart only so many operands; a longer list is data, as Concat's.
inline constexpr size_t kMostNamedOperands = 16;

// The present operands of the edited node, even if that is erased. If one of a long list was set,
// only that and the named ones.
void ForEachOperandConcerned(const Edit& edit, absl::FunctionRef<void(const Value&)> visit);

// What follows every single rewrite, whether a rule or the folder made it. `rewrite` is the point
// just before it.

// Erases the nodes that it left unused, and then theirs.
void EraseLeftovers(const Savepoint& rewrite, Caller at);

// Whether it made, read, or let go of a tensor that has an encoding.
bool TouchesEncoding(const Savepoint& rewrite);
bool TouchesEncoding(const Node& node);

// Whether it made a node that the target rejects.
bool LeavesTarget(const Savepoint& rewrite, const RewriteTarget& target);

// The fault of a node that it gave a new constant operand: that node could never have run, but the
// verifier could not tell before.
std::optional<Violation> ExposedContradiction(const Savepoint& rewrite);

// Whether the fault lies in types or shapes, which the input may have hidden, and not in how the
// graph is put together.
bool IsOfTypes(const Violation& fault);

// Weakened types hide a contradiction only in memory. If rewrites took away what hid it from
// plain inference, a file of this graph would be refused, where the input was not.
bool WouldReadAsInvalid(Graph& graph);

}  // namespace tenon
