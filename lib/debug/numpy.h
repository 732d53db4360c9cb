#pragma once

// NumPy's files.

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

// One array, as a view that keeps the file alive.
absl::StatusOr<Tensor> ReadNpy(const std::shared_ptr<const InputFile>& file);
// An archive of arrays, compressed or not.
absl::StatusOr<NamedTensors> ReadNpz(std::string_view bytes);

}  // namespace tenon::debug
