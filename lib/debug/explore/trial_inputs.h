#pragma once

#include <optional>

#include "lib/debug/explore/elements.h"
#include "tenon/debug/executor.h"

namespace tenon::debug::explore {

// Inputs for one run, at sizes that inference finds no fault with. Nothing if it found no such.
std::optional<Values> DrawInputs(const Module& module, Oddness oddness, Dice& dice);

// Whether there is a value of the right type for each input.
bool InputsFit(const Graph& graph, const Values& inputs);

}  // namespace tenon::debug::explore
