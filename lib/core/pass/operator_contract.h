#pragma once

// A file names a node's operator, and a version only for its whole graph. So between passes, each
// node is of its graph's version, and none is of an operator that a closed domain lacks.

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>

#include <string>
#include <tuple>
#include <vector>

#include "tenon/ir/journal.h"
#include "tenon/pass/versions.h"
#include "tenon/verify/checker.h"

namespace tenon {

class OperatorContract {
 public:
  using Verifier = absl::FunctionRef<std::vector<Violation>()>;

  // Takes note of the unknown operators that the module has.
  explicit OperatorContract(Module& module);

  // Each brings old nodes to their graph's version, and then gives what `verify` finds, or else the
  // breaches of the contract. The first is for the module as it was given.
  std::vector<Violation> CheckInput(Verifier verify);
  std::vector<Violation> CheckChanges(const Savepoint& start, Verifier verify);

 private:
  // A node that is not of its graph's version, and the edit that made it so.
  struct OldNode {
    Node* node;
    Caller where;
    const RuleTag* rule = nullptr;
  };

  std::vector<Violation> Check(const std::vector<OldNode>& old_nodes,
                               std::vector<const Node*> unknown, Verifier verify) const;
  std::vector<Violation> CheckFunctions() const;
  bool IsUnlisted(const Operator& op) const;
  // Whether no node can be in breach, which shows without a look at any.
  bool HasOnlyCurrentOperators() const;
  void CheckUnknown(const Node& node, Checker& checker) const;

  Module& module_;
  const VersionRules* rules_;
  absl::flat_hash_set<std::string> unknown_in_input_;
  std::vector<OldNode> old_in_input_;
  // A domain, a function's version of it, and the main graph's.
  absl::flat_hash_set<std::tuple<std::string, int64_t, int64_t>> conflicts_in_input_;
};

// For a writer, of a module that no pass manager has seen since SetOpset: why its nodes cannot be
// written at their graphs' versions. Empty if they can.
std::string ObjectToOldNodes(const Module& module);

}  // namespace tenon
