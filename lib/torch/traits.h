#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "tenon/ir/traits.h"

namespace tenon::torch {

// Operators of the domain aten that have the same traits.
struct TraitRow {
  Trait traits;
  uint32_t data_inputs;
  std::vector<std::string_view> names;
};
std::span<const TraitRow> TraitTable();

void AddTraits(const OpName& op, OpDef& def);

}  // namespace tenon::torch
