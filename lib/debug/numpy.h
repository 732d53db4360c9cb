#pragma once

// NumPy's files. The tensors are views that keep the file alive.

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tenon/ir/tensor.h"
#include "tenon/support/file.h"

namespace tenon::debug {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// One array, whose `bytes` are all or part of `file`.
absl::StatusOr<Tensor> ReadNpy(std::string_view bytes,
                               const std::shared_ptr<const InputFile>& file);
// An archive of arrays that is not compressed.
absl::StatusOr<NamedTensors> ReadNpz(const std::shared_ptr<const InputFile>& file);

}  // namespace tenon::debug
