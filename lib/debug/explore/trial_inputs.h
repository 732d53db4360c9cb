#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "lib/debug/explore/elements.h"
#include "tenon/debug/executor.h"

namespace tenon::debug::explore {

// How large a graph's values get, at given sizes of its inputs.
enum class Extent : uint8_t { kUnfit, kFollowsValues, kSmall };

class InputDrawer {
 public:
  explicit InputDrawer(const Module& module) : module_(module) {}

  // Inputs for one run, at sizes that inference finds no fault with. Nothing if it found no such.
  std::optional<Values> Draw(Oddness oddness, Dice& dice);

 private:
  Extent ExtentFor(const std::vector<Type>& types);

  const Module& module_;
  std::vector<std::pair<std::vector<Type>, Extent>> foreseen_;
};

// Whether there is a value of the right type for each input.
bool InputsFit(const Graph& graph, const Values& inputs);

}  // namespace tenon::debug::explore
