#include "passes/operator_list.h"

#include <absl/strings/str_cat.h>

namespace tenon {

absl::StatusOr<OperatorList> OperatorList::FromOptions(PassContext& context, std::string_view only,
                                                       std::string_view all_but) {
  const std::vector<std::string>& included = context.option(only).AsStrings();
  const std::vector<std::string>& excluded = context.option(all_but).AsStrings();
  if (included.empty() == excluded.empty()) {
    return context.Refuse(absl::StrCat("give one list of operators, as {", only,
                                       "=[Add,Mul]} or as {", all_but, "=[Softmax]}"));
  }
  absl::flat_hash_set<OpName, Hash> in_model;
  for (const Graph* graph : context.module().graphs()) {
    for (const Node& node : graph->Walk()) in_model.insert(node.name());
  }
  OperatorList list;
  list.is_exclusion_ = included.empty();
  for (const std::string& text : list.is_exclusion_ ? excluded : included) {
    const OpName name(context.context().Intern(text));
    list.names_.insert(name);
    if (in_model.contains(name) || context.context().registry().FindOperator(name, 0)) continue;
    context.Report({.severity = Severity::kWarning,
                    .title = absl::StrCat("no operator is called '", text, "'"),
                    .code = "unknown-operator-name"});
  }
  return list;
}

bool OperatorList::Contains(const Node& node) const {
  return names_.contains(node.name()) != is_exclusion_;
}

void OperatorList::Exclude(const OpName& name) {
  if (is_exclusion_) {
    names_.insert(name);
  } else {
    names_.erase(name);
  }
}

}  // namespace tenon
