#pragma once

#include <memory>

#include "tenon/debug/executor.h"
#include "tenon/eval/folding.h"

namespace tenon::debug {

// Runs only `fold` hooks, and in this process. So a node that needs more than `allowance` fails.
std::unique_ptr<Executor> MakeFoldingExecutor(FoldAllowance allowance);

}  // namespace tenon::debug
