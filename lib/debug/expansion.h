#pragma once

// Lets an executor run the operators that it lacks, by their `expand` hooks.

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <memory>

#include "tenon/ir/module.h"

namespace tenon::debug {

// Whether the operator is of a domain that is neither ONNX's nor ONNX Runtime's.
bool IsForeign(const Node& node);
// Whether the standard lacks it.
bool IsNonstandard(const Node& node);

// A copy in which definitions stand in the place of the chosen nodes, at any depth and in turn.
// Null if no chosen node has one. The error has the code kUnimplemented.
absl::StatusOr<std::unique_ptr<Module>> Expanded(const Module& module,
                                                 absl::FunctionRef<bool(const Node&)> is_chosen);

}  // namespace tenon::debug
