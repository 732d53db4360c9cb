#include "tenon/pass/registry.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <map>

#include "tenon/rewrite/rule.h"

namespace tenon {
namespace {

template <class T>
using ByName = std::map<std::string, T, std::less<>>;

template <class T>
void Insert(ByName<T>& table, const std::string& name, T entry, std::string_view what, Caller at) {
  if (!table.insert({name, std::move(entry)}).second) {
    throw IrError(absl::StrCat(what, " '", name, "' is registered twice"), at);
  }
}

template <class T>
const T* Find(const ByName<T>& table, std::string_view name) {
  const auto found = table.find(name);
  return found != table.end() ? &found->second : nullptr;
}

template <class T>
std::vector<const T*> All(const ByName<T>& table) {
  std::vector<const T*> all;
  all.reserve(table.size());
  for (const auto& entry : table) all.push_back(&entry.second);
  return all;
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

absl::Status detail::ForEachGraph(Module& module,
                                  absl::FunctionRef<absl::Status(Graph&)> function) {
  for (Graph* graph : module.graphs()) {
    if (graph->is_erased()) continue;
    if (absl::Status status = function(*graph); !status.ok()) return status;
  }
  return absl::OkStatus();
}

struct Registry::State {
  ByName<Pass> passes;
  ByName<NamedPipeline> pipelines;
  ByName<Invariant> invariants;
  ByName<CustomKindDef> custom_kinds;
  ByName<AnnotationPolicy> annotations;
  ByName<RuleSet> rule_groups;
  // By qualified name, then by the version that introduced the definition.
  absl::flat_hash_map<std::string, std::map<int64_t, OpDef>> operators;
  std::vector<OpResolver> resolvers;
  std::string constant_domain;
  std::string constant_name;
  OpName constant_operator;

  // Passes and pipelines share one namespace, with the two words of the pipeline syntax.
  void RequireFreeName(const std::string& name, Caller at) const {
    if (passes.contains(name) || pipelines.contains(name)) {
      throw IrError(absl::StrCat("the pass '", name, "' is registered twice"), at);
    }
    if (name.empty() || name == "repeat" || name == "none" ||
        name.find_first_of(" \t\n,(){}[]=\"") != std::string::npos) {
      throw IrError(absl::StrCat("'", name, "' cannot name a pass in a pipeline"), at);
    }
  }
};

Registry::Registry() : state_(std::make_unique<State>()) {}
Registry::~Registry() = default;

Pass& Registry::NewPass(std::string name, std::string summary, Caller at) {
  state_->RequireFreeName(name, at);
  Pass& pass = state_->passes[name];
  pass = {.name = std::move(name), .summary = std::move(summary), .where = at};
  return pass;
}

void Registry::AddPipeline(NamedPipeline pipeline, Caller at) {
  state_->RequireFreeName(pipeline.name, at);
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

void Registry::SetConstantOperator(const OpName& name) {
  state_->constant_domain = name.domain();
  state_->constant_name = name.name();
  state_->constant_operator = OpName(state_->constant_domain, state_->constant_name);
}

void Registry::AddInvariant(Invariant invariant, Caller at) {
  const std::string name = invariant.name;
  Insert(state_->invariants, name, std::move(invariant), "the invariant", at);
}

void Registry::AddAnnotation(std::string_view key, AnnotationPolicy policy, Caller at) {
  Insert(state_->annotations, std::string(key), policy, "the annotation", at);
}

void Registry::AddCustomKind(CustomKindDef kind, Caller at) {
  const std::string name = kind.name;
  Insert(state_->custom_kinds, name, std::move(kind), "the attribute kind", at);
}

RuleSet& Registry::rules(std::string_view group) { return state_->rule_groups[std::string(group)]; }

const Pass* Registry::FindPass(std::string_view name) const { return Find(state_->passes, name); }
const NamedPipeline* Registry::FindPipeline(std::string_view name) const {
  return Find(state_->pipelines, name);
}
const Invariant* Registry::FindInvariant(std::string_view name) const {
  return Find(state_->invariants, name);
}
const CustomKindDef* Registry::FindCustomKind(std::string_view name) const {
  return Find(state_->custom_kinds, name);
}

std::optional<OpDef> Registry::FindOperator(const OpName& name, int64_t version) const {
  if (const auto found = state_->operators.find(ToString(name)); found != state_->operators.end()) {
    const std::map<int64_t, OpDef>& versions = found->second;
    const auto later = version == 0 ? versions.end() : versions.upper_bound(version);
    if (later != versions.begin()) return std::prev(later)->second;
  }
  for (const OpResolver& resolver : state_->resolvers) {
    if (std::optional<OpDef> def = resolver(name, version)) return def;
  }
  return std::nullopt;
}

AnnotationPolicy Registry::annotation_policy(std::string_view key) const {
  const AnnotationPolicy* policy = Find(state_->annotations, key);
  return policy != nullptr ? *policy : AnnotationPolicy();
}

const OpName& Registry::constant_operator() const { return state_->constant_operator; }

std::vector<const Pass*> Registry::passes() const { return All(state_->passes); }
std::vector<const NamedPipeline*> Registry::pipelines() const { return All(state_->pipelines); }
std::vector<const Invariant*> Registry::invariants() const { return All(state_->invariants); }

std::vector<std::string> Registry::rule_groups() const {
  std::vector<std::string> names;
  names.reserve(state_->rule_groups.size());
  for (const auto& entry : state_->rule_groups) names.push_back(entry.first);
  return names;
}

}  // namespace tenon
