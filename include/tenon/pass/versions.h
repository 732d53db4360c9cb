#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "tenon/ir/node.h"

namespace tenon {

/// Decides the fate of the nodes that Graph::SetOpset leaves behind. They go to the new version if
/// they are valid there and mean the same; otherwise the pass is blamed. Without an entry here, a
/// node means the same unless Registry::AddOperator has defined its operator anew in between.
///
///     registry.shared<VersionRules>().keeps_meaning["acme"] = MeansTheSameAt;
struct VersionRules {
  /// By domain: whether a node, which is valid at its own version, computes the same at another.
  std::map<std::string, std::function<bool(const Node&, int64_t version)>, std::less<>>
      keeps_meaning;
  /// Whether an operator is defined only so that models which have it are understood. In a closed
  /// domain, a pass is blamed for making one as if it were unknown.
  std::function<bool(const Operator&)> is_unofficial;
};

}  // namespace tenon
