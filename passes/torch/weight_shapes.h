#pragma once

#include <string>

#include "tenon/ir/node.h"

namespace tenon::torch {

// The text gives weights no type, but a traced graph has sizes on their users' other operands and
// results. Returns what those ask of the weight at `use`, if it is something else; otherwise empty.
std::string UnmetExpectation(const Use& use);

}  // namespace tenon::torch
