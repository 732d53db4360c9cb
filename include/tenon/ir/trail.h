#pragma once

#include <atomic>

#include "tenon/ir/journal.h"

namespace tenon::detail {

// What the work on a module leaves for an Activity to read.
struct Trail {
  // The rule that edits, and the one whose pattern is being matched.
  std::atomic<const RuleTag*> rule = nullptr;
  std::atomic<const RuleTag*> matching = nullptr;
  std::atomic<Caller> last_edit = Caller();
  // The operator of the node that the verifier is at.
  std::atomic<const Operator*> checked = nullptr;
};

}  // namespace tenon::detail
