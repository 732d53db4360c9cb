#include "passes/generic/operator_list.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

namespace tenon {
namespace {

constexpr std::string_view kLegalKey = "tenon.legal";
constexpr std::string_view kIllegalKey = "tenon.illegal";

}  // namespace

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
  list.text_ = absl::StrJoin(list.is_exclusion_ ? excluded : included, ",");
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

std::optional<OperatorList> OperatorList::Recorded(const Module& module) {
  const Attribute* legal = module.annotations().Find(kLegalKey);
  const Attribute* names = legal != nullptr ? legal : module.annotations().Find(kIllegalKey);
  if (names == nullptr || names->kind() != AttributeKind::kString) return std::nullopt;
  OperatorList list;
  list.is_exclusion_ = legal == nullptr;
  list.text_ = names->AsString();
  for (const std::string_view name : absl::StrSplit(list.text_, ',')) {
    list.names_.emplace(module.context().Intern(name));
  }
  return list;
}

void OperatorList::RegisterRecord(Registry& registry) {
  registry.AddAnnotation(kLegalKey, {.is_exported = true});
  registry.AddAnnotation(kIllegalKey, {.is_exported = true});
}

void OperatorList::Record(Module& module) const {
  module.Annotate(is_exclusion_ ? kLegalKey : kIllegalKey, {});
  module.Annotate(is_exclusion_ ? kIllegalKey : kLegalKey, text_);
}

std::function<bool(const Node&)> OperatorList::AsTarget() const {
  return [list = *this](const Node& node) {
    return node.def().role == Role::kConstant || list.Contains(node);
  };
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
