#include "tenon/rewrite/tolerance.h"

#include "lib/core/rewrite/rounding.h"

namespace tenon {

RoundingTolerance::RoundingTolerance(const Module& module)
    : analyses_(detail::MakeRounding(module)) {}

bool RoundingTolerance::Tolerates(const Node& node, Deviation deviation) {
  return detail::Tolerates(*analyses_, node, deviation);
}

}  // namespace tenon
