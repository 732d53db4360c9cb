#include "lib/core/pass/registry_state.h"
#include "tenon/rewrite/rule.h"

namespace tenon {

RuleSet& Registry::rules(std::string_view group) {
  detail::RuleGroup& entry = state_->rule_groups[std::string(group)];
  if (entry.rules == nullptr) {
    entry.rules = std::make_shared<RuleSet>();
    entry.append_names = [rules = entry.rules.get()](std::vector<std::string>& names) {
      for (const Rule& rule : rules->rules()) names.push_back(rule.name);
    };
  }
  return *entry.rules;
}

}  // namespace tenon
