#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <vector>

#include "tenon/ir/journal.h"
#include "tenon/verify/checker.h"

namespace tenon {

class OperatorContract;

/// Holds edits that are made outside a pass to the invariants "unknown-operator" and "opset".
class EditChecker {
 public:
  /// Make it before the edits. The unknown operators that the module has now stay allowed.
  explicit EditChecker(Module& module);
  EditChecker(const EditChecker&) = delete;
  EditChecker& operator=(const EditChecker&) = delete;
  ~EditChecker();

  /// Brings the nodes that SetOpset left behind to their graph's version, which is an edit. Then
  /// gives what `verify` finds, or else what the edits since `start` have broken of those two.
  std::vector<Violation> Check(const Savepoint& start,
                               absl::FunctionRef<std::vector<Violation>()> verify);

 private:
  std::unique_ptr<OperatorContract> contract_;
};

}  // namespace tenon
