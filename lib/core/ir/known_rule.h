#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "lib/core/ir/editor.h"

namespace tenon::detail {

// A rule that the journal has a number for. Running as one costs far less than a RuleScope.
class KnownRule {
 public:
  KnownRule(Module& module, std::string_view name, Caller where);
  // 0 stands for no rule.
  KnownRule(const ModuleState& state, uint16_t index)
      : index_(index), tag_(index != 0 ? &state.rules[index] : nullptr) {}

  uint16_t index() const { return index_; }
  void Activate(ModuleState& state) const {
    state.active_rule = index_;
    state.trail->rule.store(tag_, std::memory_order_release);
  }

  // Blames the rule for the edits and the exceptions of `work`, and returns what that does.
  template <class Work>
  bool Run(ModuleState& state, const Work& work) const {
    const KnownRule outer(state, state.active_rule);
    Activate(state);
    try {
      const bool result = work();
      outer.Activate(state);
      return result;
    } catch (...) {
      if (state.throwing_rule == 0) state.throwing_rule = index_;
      outer.Activate(state);
      throw;
    }
  }

 private:
  uint16_t index_ = 0;
  const RuleTag* tag_ = nullptr;
};

}  // namespace tenon::detail
