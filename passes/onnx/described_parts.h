#pragma once

// A file may say how a value is quantized, and on which devices a node runs. That is written for
// the graph as it stands, and no rule could work out what it should say of another one. So:
//
// - A described value keeps its contents and its readers. It may give way to an equal one.
// - A node with sharding specs may get other operands of the same types, and may go if it does
//   nothing. It is not fused or rebuilt.
// - Nodes that only name a device configuration or a stage are fused within it, and so is the
// result.

#include <functional>

#include "tenon/ir/journal.h"
#include "tenon/rewrite/rule.h"

namespace tenon::onnx::rules {

// Runs the rule, unless its rewrite would break any of that. The edits do not show that a value in
// the graph holds something else than before, so a rule that does that asks IsDescribed itself.
// `trial` has no edits yet.
Replacement KeepingDescriptions(Match& m, const std::function<Replacement(Match&)>& rewrite,
                                Savepoint& trial);

}  // namespace tenon::onnx::rules
