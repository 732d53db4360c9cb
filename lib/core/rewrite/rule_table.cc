#include "lib/core/rewrite/rule_table.h"

namespace tenon {
namespace {

// Under one bit, the tree would take an operand of one alternative with that of another.
std::vector<const detail::PatternNode*> RootAlternatives(const detail::PatternNode& pattern,
                                                         const Node& node) {
  if (!pattern.is_plain || pattern.kind != detail::PatternNode::Kind::kAnyOf) return {&pattern};
  std::vector<const detail::PatternNode*> alternatives;
  for (const Pattern& child : pattern.children) {
    if (CanBeRootOf(PartOf(child), node)) alternatives.push_back(&PartOf(child));
  }
  if (alternatives.size() > PatternTree::kMostPatterns) return {&pattern};
  return alternatives;
}

}  // namespace

std::vector<RuleTable::Group>& RuleTable::Fill(const Node& node) {
  const uint32_t index = detail::Editor::OperatorIndex(node);
  if (index >= by_operator_.size()) by_operator_.resize(index + 1);
  std::vector<Group>& groups = by_operator_[index].emplace();
  for (const RuleSet* set : sets_) {
    for (const Rule& rule : set->rules()) {
      if (!CanBeRootOf(PartOf(rule.pattern), node)) continue;
      const auto alternatives = RootAlternatives(PartOf(rule.pattern), node);
      if (groups.empty() ||
          groups.back().tree.size() + alternatives.size() > PatternTree::kMostPatterns) {
        groups.emplace_back();
      }
      Group& group = groups.back();
      Entry entry = {&rule};
      for (const detail::PatternNode* alternative : alternatives) {
        group.entry_of_bit[group.tree.size()] = static_cast<uint8_t>(group.entries.size());
        entry.bits |= PatternTree::Set{1} << group.tree.size();
        group.tree.Add(*alternative);
      }
      group.entries.push_back(entry);
    }
  }
  return groups;
}

}  // namespace tenon
