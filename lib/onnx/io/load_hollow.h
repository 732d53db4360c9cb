#pragma once

// What can be read of a model that does not load: only to look at, never to change or write.

#include <absl/status/statusor.h>

#include <memory>

#include "tenon/ir/module.h"
#include "tenon/support/file.h"

namespace tenon::onnx {

// With zeros for its large weights.
absl::StatusOr<std::unique_ptr<Module>> LoadWithoutDataFiles(
    Context& context, const std::shared_ptr<const InputFile>& file);
// Only its ports, weights and operators. The nodes have no operands or results.
absl::StatusOr<std::unique_ptr<Module>> LoadOutline(Context& context,
                                                    const std::shared_ptr<const InputFile>& file);

}  // namespace tenon::onnx
