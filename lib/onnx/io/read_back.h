#pragma once

#include <absl/status/status.h>

#include "tenon/ir/module.h"

namespace tenon::onnx {

// Whether the module can be written, and the file would be read again and verify. It costs about as
// much as doing that, but touches no weights.
absl::Status CheckReadsBack(const Module& module);

}  // namespace tenon::onnx
