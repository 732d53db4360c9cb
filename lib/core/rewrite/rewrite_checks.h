#pragma once

#include <optional>

#include "tenon/ir/journal.h"
#include "tenon/rewrite/rewriter.h"

namespace tenon {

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

}  // namespace tenon
