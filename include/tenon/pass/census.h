#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "tenon/ir/module.h"

namespace tenon {

/// How much a module holds, at every depth and in its functions.
struct Census {
  /// Nodes other than constants: moving a constant is no gain.
  int64_t operators = 0;
  /// The same, by the operator's name.
  std::map<std::string, int64_t> by_name;
  /// The bytes of constant tensors and of the inputs' defaults.
  int64_t weight_bytes = 0;
};

/// Counts in one walk of the module.
Census TakeCensus(const Module& module);

}  // namespace tenon
