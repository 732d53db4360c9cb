#pragma once

#include <absl/status/status.h>

#include "tenon/ir/module.h"

namespace tenon {

/// An error if a file that the module's tensors came from was changed in place while it was
/// mapped. The module may then hold a mixture, and reading a weight may raise SIGBUS. Stock writers
/// and the pass manager ask this themselves; a writer of your own asks before and after it reads.
absl::Status CheckSources(const Module& module);

}  // namespace tenon
