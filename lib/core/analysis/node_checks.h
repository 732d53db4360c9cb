#pragma once

#include <exception>
#include <string>

#include "tenon/ir/module.h"
#include "tenon/verify/checker.h"

namespace tenon {

// Each check returns whether it found nothing, and presumes that those before it passed.

// Operands exist, are in scope and are defined before the node.
bool CheckStructure(const Node& node, Checker& checker);
// Arity, block counts, calls, roles, and the operator's own `verify`. Reads no output's type, so it
// also serves a node that is about to be inferred.
bool CheckOperator(const Node& node, Checker& checker);
// The stored types of outputs, arguments and ports, against what flows into them. It sets
// `is_settled` if the node is one of the SettledNodes.
bool CheckTypes(const Node& node, Checker& checker, bool* is_settled = nullptr);

// If so, the last two would pass, and find the node settled. It runs no hook.
bool IsKnownToBeSettled(const Node& node);

// All three, each as far as the one before allows.
inline bool CheckNode(const Node& node, Checker& checker) {
  return CheckStructure(node, checker) &&
         (IsKnownToBeSettled(node) || (CheckOperator(node, checker) && CheckTypes(node, checker)));
}

// Whether the types of a node with blocks follow from those in its lanes alone. The shape of what a
// loop stacks may depend on anything in it.
bool OnlyJoins(const Node& node);

// The parts of those that concern blocks, and tuples and containers.
void CheckBlockCounts(const Node& node, Checker& checker);
void CheckBlockTypes(const Node& node, Checker& checker);
void CheckRole(const Node& node, Checker& checker);
void CheckContainerType(const Node& node, Checker& checker);

// The field that a kTupleGet node reads, if its index is a constant; it may be out of range.
std::optional<int64_t> TupleIndex(const Node& node);

// "Concat", "block 'then_branch' of If", "the graph".
std::string Subject(const Node& node);

// Calls an operator's or an invariant's hook. One that throws has met a node that it cannot accept.
template <class Call>
void GuardHook(Checker& checker, const Call& call) {
  try {
    call();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    checker.Fail(error.what());
  }
}

}  // namespace tenon
