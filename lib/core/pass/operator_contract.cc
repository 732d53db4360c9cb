#include "lib/core/pass/operator_contract.h"

#include <absl/strings/str_cat.h>

#include <optional>

#include "lib/core/analysis/affected_nodes.h"
#include "lib/core/analysis/node_checks.h"
#include "lib/core/pass/shared_table.h"
#include "tenon/ir/clone.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

int64_t ImportedVersion(const Node& node) { return node.graph().opset(node.name().domain()); }

bool IsOfOldVersion(const Node& node) {
  return !node.is_boundary() && node.op().version != ImportedVersion(node);
}

std::string NameOpset(int64_t version) {
  return version != 0 ? absl::StrCat("opset ", version) : "no opset";
}

bool IsRedefined(const Node& node, int64_t version) {
  const auto& operators = detail::DefinitionsOf(node.module().context()).operators;
  const auto found = operators.find(ToString(node.name()));
  if (found == operators.end()) return false;
  const std::map<int64_t, OpDef>& versions = found->second;
  return versions.upper_bound(node.op().version) !=
         (version != 0 ? versions.upper_bound(version) : versions.end());
}

bool ChangesMeaning(const Node& node, int64_t version) {
  // One that was made without an import, or that its old version rejects, had no meaning to lose.
  Checker old;
  if (node.op().version == 0 || !CheckStructure(node, old) || !CheckOperator(node, old)) {
    return false;
  }
  if (IsRedefined(node, version)) return true;
  const auto* rules = detail::FindShared<VersionRules>(node.module().context().registry());
  if (rules == nullptr) return false;
  const auto rule = rules->keeps_meaning.find(node.name().domain());
  return rule != rules->keeps_meaning.end() && !rule->second(node, version);
}

std::string DescribeNewMeaning(const Node& node) {
  return absl::StrCat(Subject(node), " would compute something else with ",
                      NameOpset(ImportedVersion(node)));
}

}  // namespace

std::string ObjectToOldNodes(const Module& module) {
  for (const Graph* graph : module.graphs()) {
    for (const Node& node : graph->Walk()) {
      if (IsOfOldVersion(node) && ChangesMeaning(node, ImportedVersion(node))) {
        return DescribeNewMeaning(node);
      }
    }
  }
  // A copy is made at the graphs' versions.
  const std::unique_ptr<Module> copy = Clone(module);
  const std::vector<Violation> violations = Verify(*copy);
  return violations.empty() ? "" : violations.front().message;
}

OperatorContract::OperatorContract(Module& module)
    : module_(module), rules_(detail::FindShared<VersionRules>(module.context().registry())) {
  if (HasOnlyCurrentOperators()) return;
  for (const Graph* graph : module.graphs()) {
    ForEachNode(*graph, [this](const Node& node) {
      if (node.is_boundary()) return;
      if (IsUnlisted(node.op()) && node.callee() == nullptr) {
        unknown_in_input_.insert(ToString(node.name()));
      }
      if (IsOfOldVersion(node)) old_in_input_.push_back({const_cast<Node*>(&node)});
    });
    for (const auto& [domain, version] : graph->opsets()) {
      const int64_t main = module.main().opset(domain);
      if (version != main) conflicts_in_input_.emplace(domain, version, main);
    }
  }
}

std::vector<Violation> OperatorContract::CheckInput(Verifier verify) {
  return Check(std::exchange(old_in_input_, {}), {}, verify);
}

std::vector<Violation> OperatorContract::CheckChanges(const Savepoint& start, Verifier verify) {
  if (start.edits().size() > detail::Editor::State(module_).operator_slots.size() &&
      HasOnlyCurrentOperators()) {
    return verify();
  }
  std::vector<OldNode> old_nodes;
  std::vector<const Node*> unknown;
  absl::flat_hash_set<const Node*> seen;
  absl::flat_hash_set<std::pair<const Graph*, size_t>> walked;
  // From the last edit back, since that one takes the blame.
  for (auto edit = start.edits().rbegin(); edit != start.edits().rend(); ++edit) {
    const auto add_if_old = [&](const Node& node) {
      if (!IsOfOldVersion(node) || !seen.insert(&node).second) return;
      old_nodes.push_back({const_cast<Node*>(&node), edit->where(), edit->rule()});
    };
    const EditKind kind = edit->kind();
    const bool is_new = kind == EditKind::kCreate || kind == EditKind::kSetOperator;
    if (!is_new && kind != EditKind::kMove && !detail::Editor::SetsOpset(*edit)) continue;
    const Node& node = edit->node();
    if (node.is_erased()) continue;
    if (kind == EditKind::kSetInterface) {
      if (!walked.emplace(&node.graph(), edit->index()).second) continue;
      ForEachNode(node.graph(), [&](const Node& any) {
        if (detail::Editor::OpsetEditIndex(any.name().domain()) == edit->index()) add_if_old(any);
      });
      continue;
    }
    if (is_new && !node.is_boundary() && IsUnlisted(node.op())) unknown.push_back(&node);
    // SetOpset is to blame for a node that was made before it, and has been met above.
    add_if_old(node);
    if (is_new) continue;
    for (const Block* block : detail::Editor::Blocks(node)) ForEachNode(*block, add_if_old);
  }
  std::vector<Violation> violations = Check(old_nodes, std::move(unknown), verify);
  if (violations.empty() && start.changed()) return CheckFunctions();
  return violations;
}

// A runtime inlines a function at the main graph's versions, whatever the function imports.
std::vector<Violation> OperatorContract::CheckFunctions() const {
  Checker checker;
  for (const Graph* function : module_.functions()) {
    for (const Opset& opset : function->opsets()) {
      const int64_t main = module_.main().opset(opset.domain);
      if (main == 0 || main == opset.version ||
          conflicts_in_input_.contains(
              std::tuple(std::string(opset.domain), opset.version, main))) {
        continue;
      }
      for (const Node& node : function->Walk()) {
        if (node.name().domain() != opset.domain || !ChangesMeaning(node, main)) continue;
        checker.Begin(node, "opset");
        checker.Fail(absl::StrCat(Subject(node), " is of its function's ", NameOpset(opset.version),
                                  ", and would compute something else with the model's ",
                                  NameOpset(main)));
      }
    }
  }
  return checker.Take();
}

std::vector<Violation> OperatorContract::Check(const std::vector<OldNode>& old_nodes,
                                               std::vector<const Node*> unknown,
                                               Verifier verify) const {
  Checker checker;
  absl::flat_hash_map<const Node*, int64_t> old_versions;
  for (const auto& [node, where, rule] : old_nodes) {
    const int64_t version = ImportedVersion(*node);
    old_versions[node] = node->op().version;
    if (!ChangesMeaning(*node, version)) continue;
    checker.Begin(*node, "opset");
    checker.Fail(DescribeNewMeaning(*node));
  }
  for (const auto& [node, where, rule] : old_nodes) {
    std::optional<RuleScope> scope;
    if (rule != nullptr) scope.emplace(module_, rule->name, rule->where);
    node->SetOperator(node->name(), where);
    if (IsUnlisted(node->op())) unknown.push_back(node);
  }

  std::vector<Violation> violations = verify();
  if (violations.empty()) {
    std::ranges::sort(unknown, {}, &Node::id);
    unknown.erase(std::unique(unknown.begin(), unknown.end()), unknown.end());
    Checker missing;
    for (const Node* node : unknown) CheckUnknown(*node, missing);
    violations = (missing.violations().empty() ? checker : missing).Take();
  }
  for (Violation& violation : violations) {
    const auto old = old_versions.find(violation.node);
    if (old == old_versions.end() || old->second == 0) continue;
    violation.Note(
        absl::StrCat("the node was made for opset ", old->second, ", and its graph imports ",
                     NameOpset(ImportedVersion(*violation.node)), "; SetOpset converts no node"));
  }
  return violations;
}

bool OperatorContract::IsUnlisted(const Operator& op) const {
  return !op.is_known || (rules_ != nullptr && rules_->is_unofficial && rules_->is_unofficial(op));
}

bool OperatorContract::HasOnlyCurrentOperators() const {
  const detail::ModuleState& state = detail::Editor::State(module_);
  return state.all_graphs.size() == 1 &&
         std::ranges::all_of(state.operator_slots, [&](const auto& entry) {
           const Operator& op = *entry.first;
           return entry.second == state.boundary_op ||
                  (!IsUnlisted(op) && op.version == module_.main().opset(op.name.domain()));
         });
}

void OperatorContract::CheckUnknown(const Node& node, Checker& checker) const {
  const auto* explain = detail::Find(
      detail::Access::state(module_.context().registry()).closed_domains, node.name().domain());
  if (explain == nullptr || !IsUnlisted(node.op()) || node.callee() != nullptr ||
      unknown_in_input_.contains(ToString(node.name()))) {
    return;
  }
  // The domain may know of an operator that has no definition.
  std::string why = (*explain)(node.name(), node.op().version);
  if (why.empty()) return;
  checker.Begin(node, "unknown-operator");
  checker.Fail(std::move(why));
}

}  // namespace tenon
