#include "lib/core/ir/definitions.h"

#include "lib/core/ir/context_state.h"
#include "lib/core/support/access.h"

namespace tenon::detail {

std::optional<OpDef> Definitions::FindOperator(const OpName& name, int64_t version) const {
  if (const auto found = operators.find(ToString(name)); found != operators.end()) {
    const std::map<int64_t, OpDef>& versions = found->second;
    const auto later = version == 0 ? versions.end() : versions.upper_bound(version);
    if (later != versions.begin()) return std::prev(later)->second;
  }
  for (const auto& resolver : resolvers) {
    if (std::optional<OpDef> def = resolver(name, version)) return def;
  }
  return std::nullopt;
}

AnnotationPolicy Definitions::PolicyOf(std::string_view key) const {
  const AnnotationPolicy* policy = Find(annotations, key);
  return policy != nullptr ? *policy : AnnotationPolicy();
}

const Definitions& DefinitionsOf(const Context& context) {
  return *Access::state(context).definitions;
}

}  // namespace tenon::detail
