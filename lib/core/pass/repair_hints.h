#pragma once

#include <span>

#include "tenon/ir/module.h"
#include "tenon/support/diagnostic.h"
#include "tenon/verify/checker.h"

namespace tenon {

// Adds a note to each violation that a registered pass can mend. To know that, it runs the passes
// that accept such a module, and undoes them.
// `errors` describe the first of the violations, and get the hints.
void HintAtRepairs(Module& module, std::span<const Violation> violations,
                   std::span<Diagnostic> errors);

}  // namespace tenon
