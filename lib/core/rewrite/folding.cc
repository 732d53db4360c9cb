#include "tenon/eval/folding.h"

namespace tenon {

bool Folding::Spend(int64_t bytes, int64_t work) {
  if (bytes < 0 || bytes > allowance_.bytes) {
    Stop(Outcome::kOverBudget, "the result is over the byte budget");
  } else if (work < 0 || work > allowance_.work) {
    Stop(Outcome::kOverBudget, "it is over the work budget");
  } else {
    allowance_.bytes -= bytes;
    allowance_.work -= work;
    return true;
  }
  return false;
}

void Folding::Stop(Outcome outcome, std::string reason) {
  if (outcome_ != Outcome::kFolded) return;
  outcome_ = outcome;
  reason_ = std::move(reason);
}

}  // namespace tenon
