#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tenon/ir/traits.h"

namespace tenon::onnx {

// Operators of the default domain that have the same traits.
struct TraitRow {
  Trait traits;
  uint32_t data_inputs;
  std::vector<OpName> names;
  // The opset from which it holds. A later row takes the place of an earlier one.
  int64_t since = 0;
};
std::span<const TraitRow> TraitTable();

void AddTraits(const OpName& name, int64_t opset, OpDef& def);

}  // namespace tenon::onnx
