#pragma once

// Looking at a graph's values, in the IR and at run time.

#include <functional>
#include <string>
#include <vector>

#include "tenon/debug/inputs.h"

namespace tenon::debug {

// The node's operands, and the outer values that its blocks read.
std::vector<Value*> ValuesRead(const Node& node);

// The block's arguments and its own nodes' outputs, in order.
std::vector<Value*> OwnValues(const Block& block);

// What the wanted values of the main block are in one run, indexed by id. `run` makes that run, of
// a program that has the values as outputs.
absl::StatusOr<std::vector<Attribute>> Observe(
    const Module& module, Executor& executor,
    const std::function<absl::StatusOr<Sample>(Program&)>& run,
    const std::function<bool(const Value&)>& wanted);

// The node as text, without the insides of its blocks.
std::string FirstLine(const Node& node);
// "Erf '/gelu/Erf'".
std::string NameOf(const Node& node);

}  // namespace tenon::debug
