#pragma once

// Shapes, element types and purity of a plugin's operators, from text such as
//
//     pure mine::Project(%x: T[..., k], %w: T[n, k]) -> T[..., n]
//
// docs/reference/shapes.md has the grammar.

#include <absl/status/status.h>

#include <string>
#include <vector>

#include "tenon/ir/context.h"
#include "tenon/support/file.h"

namespace tenon::onnx {

/// Defines the operators that the file declares. Call it after Register, and before reading a
/// model. An error starts with `name:line:column`, and then nothing is defined.
absl::Status DeclareOperators(Context& context, const InputFile& file);
absl::Status DeclareOperators(Context& context, const std::string& path);

/// The names of the files that were given to it, in order.
std::vector<std::string> DeclarationFiles(const Context& context);

}  // namespace tenon::onnx
