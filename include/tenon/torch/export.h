#pragma once

// Reads what `torch.export` captures, as the graph that the pipeline "torch" converts. Nothing is
// unpickled or executed.

#include <absl/status/statusor.h>

#include <memory>
#include <string_view>
#include <vector>

#include "tenon/ir/context.h"
#include "tenon/ir/module.h"
#include "tenon/support/diagnostic.h"
#include "tenon/support/file.h"
#include "tenon/torch/safetensors.h"

namespace tenon::torch {

/// Reads a `.pt2` archive of PyTorch 2.9 or later, without verifying it. Its weights are views that
/// keep `file` alive. `warnings` may be null.
absl::StatusOr<std::unique_ptr<Module>> ReadArchive(Context& context,
                                                    const std::shared_ptr<const InputFile>& file,
                                                    std::vector<Diagnostic>* warnings = nullptr);

/// The same for the JSON that such an archive has in `models/`. Each of `weights.tensors` holds
/// the memory of a weight from its first element on, which has the sizes and the strides that the
/// program states.
absl::StatusOr<std::unique_ptr<Module>> ReadProgram(Context& context, std::string_view json,
                                                    const Weights& weights,
                                                    std::vector<Diagnostic>* warnings = nullptr);

/// (holds, message, an earlier one's result or 0) -> 0, in a run that fails unless the condition
/// holds. None stands for a condition that cannot be computed.
inline constexpr OpName kRequire("tenon::require");
/// (value, the result of a kRequire) -> the value, once that check has passed.
inline constexpr OpName kAfter("tenon::after");
/// The annotation of a graph that is right only for the sizes which its inputs declare.
inline constexpr std::string_view kExported = "torch.exported";

}  // namespace tenon::torch
