#pragma once

#include <functional>
#include <memory>
#include <string>
#include <typeindex>
#include <vector>

#include "lib/core/ir/definitions.h"
#include "tenon/pass/registry.h"

namespace tenon::detail {

// The rewriter makes these, and the pass manager needs only the names.
struct RuleGroup {
  std::shared_ptr<RuleSet> rules;
  std::function<void(std::vector<std::string>& names)> append_names;
};

struct RegistryState : Definitions {
  ByName<Pass> passes;
  ByName<NamedPipeline> pipelines;
  ByName<Invariant> invariants_by_name;
  ByName<RuleGroup> rule_groups;
  ByName<Registry::UnknownOpExplainer> closed_domains;
  std::map<std::type_index, std::shared_ptr<void>> shared;
};

}  // namespace tenon::detail
