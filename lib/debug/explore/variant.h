#pragma once

// A variant is kept as text, so that what is judged is exactly what a test file would hold.

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/ir/context.h"
#include "tenon/ir/module.h"

namespace tenon::debug::explore {

// Parses and infers, as the runner of pass tests does.
absl::StatusOr<std::unique_ptr<Module>> ReadVariant(Context& context, std::string_view text,
                                                    std::string_view file = "<variant>",
                                                    int first_line = 1);
// Takes from the module the types that an edit may have made untrue, and unused constants.
std::string WriteVariant(Module& module);

// The main graph's nodes at every depth, but for constants.
std::vector<Node*> Operations(const Graph& graph);
bool HasLoop(const Graph& graph);
// The inputs and constants that are tensors of numbers.
std::vector<Value*> Leaves(const Graph& graph);
// Makes a leaf's type that. A constant keeps its size where the type has no number. Throws
// IrError if it would grow large.
void RetypeLeaf(Value& leaf, Type type);

}  // namespace tenon::debug::explore
