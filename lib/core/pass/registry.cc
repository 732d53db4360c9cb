#include "tenon/pass/registry.h"

#include <absl/strings/str_cat.h>

#include "lib/core/pass/registry_state.h"

namespace tenon {
namespace {

using detail::ByName;
using detail::Find;

template <class T>
void Insert(ByName<T>& table, const std::string& name, T entry, std::string_view what, Caller at) {
  if (!table.insert({name, std::move(entry)}).second) {
    throw IrError(absl::StrCat(what, " '", name, "' is registered twice"), at);
  }
}

template <class T>
std::vector<const T*> All(const ByName<T>& table) {
  std::vector<const T*> all;
  all.reserve(table.size());
  for (const auto& entry : table) all.push_back(&entry.second);
  return all;
}

// Passes and pipelines share one namespace, with the two words of the pipeline syntax.
void RequireFreeName(const detail::RegistryState& state, const std::string& name, Caller at) {
  if (state.passes.contains(name) || state.pipelines.contains(name)) {
    throw IrError(absl::StrCat("the pass '", name, "' is registered twice"), at);
  }
  if (name.empty() || name == "repeat" || name == "none" ||
      name.find_first_of(" \t\n,(){}[]=\"") != std::string::npos) {
    throw IrError(absl::StrCat("'", name, "' cannot name a pass in a pipeline"), at);
  }
}

}  // namespace

Pass& Pass::Option(std::string option, Attribute default_value, std::string help) {
  options.push_back({std::move(option), std::move(default_value), std::move(help)});
  return *this;
}

Pass& Pass::Needs(std::string invariant) {
  needs.push_back(std::move(invariant));
  return *this;
}

Pass& Pass::Promises(std::string invariant) {
  promises.push_back(std::move(invariant));
  return *this;
}

Pass& Pass::Repairs(std::string invariant) {
  repairs.push_back(std::move(invariant));
  return *this;
}

Pass& Pass::ChangesInterface() {
  changes_interface = true;
  return *this;
}

Pass& Pass::Loses(AccuracyLoss bound) {
  loss = bound;
  return *this;
}

absl::Status detail::ForEachGraph(Module& module,
                                  absl::FunctionRef<absl::Status(Graph&)> function) {
  for (Graph* graph : module.graphs()) {
    if (graph->is_erased()) continue;
    if (absl::Status status = function(*graph); !status.ok()) return status;
  }
  return absl::OkStatus();
}

Registry::Registry() : state_(std::make_unique<detail::RegistryState>()) {}
Registry::~Registry() = default;

Pass& Registry::NewPass(std::string name, std::string summary, Caller at) {
  RequireFreeName(*state_, name, at);
  Pass& pass = state_->passes[name];
  pass = {.name = std::move(name), .summary = std::move(summary), .where = at};
  return pass;
}

void Registry::AddPipeline(NamedPipeline pipeline, Caller at) {
  RequireFreeName(*state_, pipeline.name, at);
  NamedPipeline& entry = state_->pipelines[pipeline.name];
  entry = std::move(pipeline);
}

void Registry::AddOperator(const OpName& name, OpDef def, int64_t since, Caller at) {
  if (!state_->operators[ToString(name)].insert({since, std::move(def)}).second) {
    throw IrError(absl::StrCat("the operator '", ToString(name), "' is registered twice"), at);
  }
}

void Registry::AddOperatorResolver(OpResolver resolver) {
  state_->resolvers.insert(state_->resolvers.begin(), std::move(resolver));
}

void Registry::CloseDomain(std::string_view domain, UnknownOpExplainer explain) {
  state_->closed_domains[std::string(domain)] = std::move(explain);
}

std::shared_ptr<void>& Registry::SharedSlot(const std::type_info& key) {
  return state_->shared[key];
}

void Registry::SetConstantOperator(const OpName& name) {
  state_->constant_domain = name.domain();
  state_->constant_name = name.name();
  state_->constant_operator = OpName(state_->constant_domain, state_->constant_name);
}

void Registry::AddInvariant(Invariant invariant, Caller at) {
  const std::string name = invariant.name;
  Insert(state_->invariants_by_name, name, std::move(invariant), "the invariant", at);
  state_->invariants = All(state_->invariants_by_name);
}

void Registry::AddAnnotation(std::string_view key, AnnotationPolicy policy, Caller at) {
  Insert(state_->annotations, std::string(key), policy, "the annotation", at);
}

void Registry::AddCustomKind(CustomKindDef kind, Caller at) {
  const std::string name = kind.name;
  Insert(state_->custom_kinds, name, std::move(kind), "the attribute kind", at);
}

const Pass* Registry::FindPass(std::string_view name) const { return Find(state_->passes, name); }
const NamedPipeline* Registry::FindPipeline(std::string_view name) const {
  return Find(state_->pipelines, name);
}
const Invariant* Registry::FindInvariant(std::string_view name) const {
  return Find(state_->invariants_by_name, name);
}
const CustomKindDef* Registry::FindCustomKind(std::string_view name) const {
  return Find(state_->custom_kinds, name);
}

std::optional<OpDef> Registry::FindOperator(const OpName& name, int64_t version) const {
  return state_->FindOperator(name, version);
}

AnnotationPolicy Registry::annotation_policy(std::string_view key) const {
  return state_->PolicyOf(key);
}

const OpName& Registry::constant_operator() const { return state_->constant_operator; }

std::vector<const Pass*> Registry::passes() const { return All(state_->passes); }
std::vector<const NamedPipeline*> Registry::pipelines() const { return All(state_->pipelines); }
std::vector<const Invariant*> Registry::invariants() const { return state_->invariants; }

std::vector<std::string> Registry::rule_groups() const {
  std::vector<std::string> names;
  names.reserve(state_->rule_groups.size());
  for (const auto& entry : state_->rule_groups) names.push_back(entry.first);
  return names;
}

}  // namespace tenon
