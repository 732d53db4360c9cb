#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string_view>

#include "tenon/ir/builder.h"
#include "tenon/ir/context.h"

namespace tenon::torch {

/// Reads the text that `print(graph)` gives in PyTorch, without verifying it. The graph may stand
/// in the middle of a log. An error starts with `file_name:line:column`.
absl::StatusOr<std::unique_ptr<Module>> Read(Context& context, std::string_view text,
                                             std::string_view file_name = "<text>");

/// Builds the value of a Python literal such as `(1, 2.5, "a", None)`. Fails unless it has `type`.
absl::StatusOr<Value*> ReadLiteral(Builder& builder, std::string_view text, Type type);

}  // namespace tenon::torch
