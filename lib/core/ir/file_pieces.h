#pragma once

// Writes a file of which most is weights. A file system lets one thread write to a file at a time,
// so the caller's does, while others read and compute what comes next.

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <span>
#include <string_view>
#include <variant>

#include "lib/core/support/output_file.h"
#include "tenon/ir/tensor.h"

namespace tenon {

using FilePiece = std::variant<std::string_view, const Tensor*>;

// Appends the pieces on up to `threads` threads, and leaves no deferred or mapped tensor resident.
// `on_written` is called on this thread after each tensor.
absl::Status AppendPieces(OutputFile& file, std::span<const FilePiece> pieces, int threads,
                          absl::FunctionRef<void(const Tensor&)> on_written);

}  // namespace tenon
