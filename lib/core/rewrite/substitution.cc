#include "lib/core/rewrite/substitution.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/ir/editor.h"
#include "lib/core/rewrite/placement.h"
#include "lib/core/rewrite/rewrite_checks.h"

namespace tenon {
namespace {

constexpr std::string_view kReplacesWithItself = "it replaces a value with itself";
constexpr std::string_view kLeavesUses =
    "it has no replacement for an output that is used; Replacement::Of replaces only some";

void CheckReplacementType(const Rule& rule, const Value& old, const Value& value,
                          std::vector<Violation>* faults) {
  if (faults == nullptr || old.is_absent() || rule.changes_types ||
      Agree(value.type(), old.type())) {
    return;
  }
  const Node& reader = old.has_uses() ? old.uses().begin()->user() : detail::Editor::Owner(value);
  faults->push_back(
      {.invariant = "replacement-type",
       .message = absl::StrCat(ToString(old), " of type ", ToString(old.type()),
                               " was replaced by a value of type ", ToString(value.type())),
       .node = &reader,
       .values = {&value}});
}

void RequireRoot(const Node& root, Caller at) {
  if (!root.is_erased()) return;
  throw IrError("a rule that erases its root must return Replacement::InPlace()", at);
}

std::string_view SubstituteRoot(const Rule& rule, Node& root, const OutputValues& values,
                                const Savepoint& rewrite, std::vector<Violation>* faults) {
  if (const std::string_view refusal = PrepareRoot(rule, root, values, rewrite); !refusal.empty()) {
    return refusal;
  }
  for (const Value& output : root.outputs()) {
    if (const Value* value = values[output.index()]) {
      CheckReplacementType(rule, output, *value, faults);
    }
  }
  root.ReplaceWith(values, rule.where);
  return {};
}

using ValuePairs = std::vector<std::pair<Value*, Value*>>;

// Leaves out the pairs that ask for nothing, and follows a new value that is itself replaced.
std::string_view ReadPairs(const Replacement& replacement, ValuePairs& pairs) {
  absl::flat_hash_map<const Value*, Value*> successors;
  for (const Replacement::Pair& pair : replacement.pairs()) {
    Value* old = pair.old_value.get();
    Value* value = pair.new_value.get();
    if (old == nullptr || old == value || (value == nullptr && !old->has_uses())) continue;
    if (value == nullptr) return "it has no replacement for a value that is used";
    if (old->is_erased()) {
      throw IrError(ToString(*old) + " was erased before it was replaced", replacement.where());
    }
    const auto [entry, is_new] = successors.emplace(old, value);
    if (entry->second != value) {
      throw IrError(ToString(*old) + " is replaced with two values", replacement.where());
    }
    if (is_new) pairs.emplace_back(old, value);
  }
  for (auto& [old, value] : pairs) {
    for (size_t steps = 0; successors.contains(value); ++steps) {
      if (steps == pairs.size()) return kReplacesWithItself;
      value = successors[value];
    }
    successors[old] = value;
  }
  return pairs.empty() ? kReplacesWithItself : std::string_view();
}

std::string_view SubstitutePairs(const Rule& rule, const WholeMatch& match,
                                 const Replacement& replacement, const Savepoint& rewrite,
                                 std::vector<Violation>* faults) {
  ValuePairs pairs;
  if (const std::string_view refusal = ReadPairs(replacement, pairs); !refusal.empty()) {
    return refusal;
  }
  Node& root = *match.roots.front();
  RequireRoot(root, replacement.where());
  bool has_changed = false;
  std::vector<Node*> replaced;
  std::vector<Placement::Successor> successors;
  for (const auto& [old, value] : pairs) {
    CheckReplacementType(rule, *old, *value, faults);
    has_changed |= old->has_uses();
    successors.push_back({value, &old->block()});
    old->ReplaceAllUsesWith(*value, rule.where);
    if (!old->name().empty() && value->name().empty()) value->SetName(old->name(), rule.where);
    if (old->producer() != nullptr) replaced.push_back(old->producer());
  }
  if (faults != nullptr && !faults->empty()) return {};

  Placement placement(rewrite, root, rule.where);
  if (const std::string_view refusal = placement.CheckEffects(root, replaced); !refusal.empty()) {
    return refusal;
  }
  // Only a root gives up its effects to the replacement.
  for (Node* node : replaced) {
    if (node->is_erased() || node->has_uses()) continue;
    if (node->effects() == Effects::kObservable && std::ranges::count(match.roots, node) == 0) {
      continue;
    }
    node->Erase(rule.where);
    has_changed = true;
  }
  if (!has_changed) return "nothing uses the values that it replaces";
  EraseLeftovers(rewrite, rule.where);
  const std::string_view refusal = placement.Run();
  return refusal.empty() ? placement.CheckSpeculation(successors) : refusal;
}

}  // namespace

OutputValues ValuesByOutput(const Rule& rule, const WholeMatch& match,
                            const Replacement& replacement) {
  Node& root = *match.roots.front();
  RequireRoot(root, rule.where);
  const std::span<Value* const> given = replacement.values();
  if (given.size() > root.num_outputs()) root.ReplaceWith(given, rule.where);  // throws
  OutputValues values(given.begin(), given.end());
  values.resize(root.num_outputs());
  if (given.size() == 1 && match.output < values.size()) std::swap(values[0], values[match.output]);
  return values;
}

std::string_view PrepareRoot(const Rule& rule, Node& root, const OutputValues& values,
                             const Savepoint& rewrite) {
  for (const Value& output : root.outputs()) {
    const Value* value = values[output.index()];
    if (value == &output) return kReplacesWithItself;
    if (value == nullptr && output.has_uses()) return kLeavesUses;
  }
  // All that a plain pattern binds comes before its root.
  if (PartOf(rule.pattern).is_plain) return {};
  Placement placement(rewrite, root, rule.where);
  for (Value* value : values) {
    if (value != nullptr) placement.Show(*value, root);
  }
  return placement.Run();
}

std::string_view Substitute(const Rule& rule, const WholeMatch& match,
                            const Replacement& replacement, const Savepoint& rewrite,
                            std::vector<Violation>* faults) {
  if (!replacement.pairs().empty()) {
    return SubstitutePairs(rule, match, replacement, rewrite, faults);
  }
  return SubstituteRoot(rule, *match.roots.front(), ValuesByOutput(rule, match, replacement),
                        rewrite, faults);
}

}  // namespace tenon
