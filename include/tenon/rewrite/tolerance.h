#pragma once

#include <memory>

#include "tenon/ir/module.h"

namespace tenon {

namespace detail {
class Rounding;
}

/// What the rewriter asks before an inexact rewrite, for a pass that is not made of rules. It
/// describes the module as it was when this was made, so ask before you edit.
class RoundingTolerance {
 public:
  /// Takes time in proportion to the module.
  explicit RoundingTolerance(const Module& module);

  /// Whether the node's results are noisy already, or reach nothing that sees such a deviation.
  bool Tolerates(const Node& node, Deviation deviation = Deviation::kAny);

 private:
  std::shared_ptr<detail::Rounding> analyses_;
};

}  // namespace tenon
