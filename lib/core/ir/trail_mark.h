#pragma once

#include <atomic>

#include "lib/core/ir/editor.h"

namespace tenon::detail {

// While it lives, a field of a Trail points to `value`.
template <class T>
class TrailMark {
 public:
  TrailMark(std::atomic<const T*>& field, const T& value)
      : field_(field), outer_(field.load(std::memory_order_relaxed)) {
    field.store(&value, std::memory_order_release);
  }
  TrailMark(const TrailMark&) = delete;
  TrailMark& operator=(const TrailMark&) = delete;
  ~TrailMark() { field_.store(outer_, std::memory_order_release); }

 private:
  std::atomic<const T*>& field_;
  const T* outer_;
};

// While it lives, the module's trail names the rule whose pattern is being matched.
class MatchingMark {
 public:
  MatchingMark(const ModuleState& state, RuleTag rule)
      : rule_(rule), mark_(state.trail->matching, rule_) {}

 private:
  RuleTag rule_;
  TrailMark<RuleTag> mark_;
};

}  // namespace tenon::detail
