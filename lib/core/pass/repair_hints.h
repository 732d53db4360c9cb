#pragma once

#include <span>

#include "tenon/ir/module.h"
#include "tenon/verify/checker.h"

namespace tenon {

// Adds a note to each violation that a registered pass can mend. To know that, it runs the passes
// that accept such a module, and undoes them.
void HintAtRepairs(Module& module, std::span<Violation> violations);

}  // namespace tenon
