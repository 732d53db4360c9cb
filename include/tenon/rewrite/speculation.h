#pragma once

#include <functional>
#include <map>
#include <string>

#include "tenon/ir/node.h"

namespace tenon {

/// Decides whether a rule's new node may run where a node that it replaces did not, as outside that
/// one's branch. Without an entry here, only a constant may.
///
///     registry.shared<Speculation>().cannot_fail["acme"] = CannotFail;
struct Speculation {
  /// By domain: whether a node is proved to run on all operands of their types.
  std::map<std::string, std::function<bool(const Node&)>, std::less<>> cannot_fail;
};

}  // namespace tenon
