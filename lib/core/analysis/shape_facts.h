#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <string_view>
#include <vector>

#include "lib/core/analysis/equal_sizes.h"
#include "tenon/shape/inference.h"

namespace tenon {

struct detail::ShapeState {
  // By value id. Constants have no entry.
  absl::flat_hash_map<uint32_t, Contents> contents;
  // What the hook that is running has set, by output.
  std::vector<std::optional<Contents>> pending;

  // What holds in every run that does not fail.
  absl::flat_hash_set<const detail::DimExpr*> positive_sizes;
  absl::flat_hash_map<std::string_view, int64_t> minimums;  // by symbol
  EqualSizes equal_sizes;
  // Off for a graph with checks: see kCheckPrefix.
  bool learns_from_failures = true;
  // Off for a reader who wants to see for itself which operator ties which sizes.
  bool learns_equal_sizes = true;
  // A size was not known to be positive when a hook asked, and then something new became known.
  mutable bool was_asked_in_vain = false;
  bool is_worth_another_sweep = false;
};

}  // namespace tenon
