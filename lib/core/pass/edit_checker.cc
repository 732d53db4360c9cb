#include "tenon/pass/edit_checker.h"

#include "lib/core/pass/operator_contract.h"

namespace tenon {

EditChecker::EditChecker(Module& module) : contract_(std::make_unique<OperatorContract>(module)) {}
EditChecker::~EditChecker() = default;

std::vector<Violation> EditChecker::Check(const Savepoint& start,
                                          absl::FunctionRef<std::vector<Violation>()> verify) {
  return contract_->CheckChanges(start, verify);
}

}  // namespace tenon
