#pragma once

// What the verifier reports and a runtime lets pass: a declared shape that is wrong, and operands
// that do not fit a node in a branch or loop that may never run.

#include <vector>

#include "tenon/ir/module.h"
#include "tenon/support/diagnostic.h"
#include "tenon/verify/checker.h"

namespace tenon {

/// If nothing else is wrong with the module, makes it verify and returns a warning for each fault.
/// Outputs get their true shapes, and a node that does not fit is marked as known not to. Otherwise
/// it changes and returns nothing. RunPasses does this before a first pass.
std::vector<Diagnostic> TolerateMisfits(Module& module);

/// Whether the node has that mark, and is still in a block.
bool IsToleratedMisfit(const Node& node);

/// Takes those marks off, so that the verifier reports the nodes again.
void ForgetToleratedMisfits(Module& module, Caller at = Caller::current());

/// Declares the true shape for each output that is declared with another. It keeps the names of
/// the sizes where it can. Returns what was wrong.
std::vector<Violation> CorrectOutputShapes(Graph& graph, Caller at = Caller::current());

/// The warning for one of those.
Diagnostic DescribeCorrection(const Violation& wrong_output);

}  // namespace tenon
