#pragma once

// The verifier checks, in this order (docs/reference/invariants.md has each by name):
//
//   structure  definitions dominate uses, scopes hold, nothing erased or absent is referenced
//   operator   arity, attributes, element types, block signatures, calls, tuples and containers
//   shape      stored and declared types agree with inferred ones, no dimension is negative
//   contract   registered invariants, and the model's interface
//
// It does not check that a rewrite kept the numbers the same, nor anything about an unknown
// operator but its structure. It never crashes on a broken graph.

#include <span>
#include <vector>

#include "tenon/ir/journal.h"
#include "tenon/support/diagnostic.h"
#include "tenon/verify/checker.h"

namespace tenon {

/// Checks every node.
std::vector<Violation> Verify(const Module& module);

/// Checks what the edits since `savepoint` can have broken. If the module was valid at that point,
/// this finds a fault exactly when Verify does, at a cost that follows the edits.
std::vector<Violation> VerifyChanges(const Savepoint& savepoint);

/// Checks one invariant on the whole module.
std::vector<Violation> Verify(const Module& module, const Invariant& invariant);

/// The last of `edits` that touched a party to the violation, or null.
const Edit* Blame(const Violation& violation, std::span<const Edit> edits);

/// The violation with its node printed and located, under `title`. Call it before a rollback.
Diagnostic Describe(const Violation& violation, std::string title = "the model is invalid");

}  // namespace tenon
