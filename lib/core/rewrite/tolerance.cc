#include "tenon/rewrite/tolerance.h"

#include "lib/core/rewrite/rounding.h"

namespace tenon {

RoundingTolerance::RoundingTolerance(const Module& module)
    : analyses_(std::make_shared<detail::Rounding>(module)) {}

bool RoundingTolerance::Tolerates(const Node& node, Deviation deviation) {
  return analyses_->Knows(node) && analyses_->Tolerates(node, deviation);
}

}  // namespace tenon
