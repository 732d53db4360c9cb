#pragma once

#include <optional>
#include <span>
#include <vector>

#include "lib/core/ir/editor.h"
#include "lib/core/ir/known_rule.h"
#include "lib/core/rewrite/pattern_tree.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/rewrite/rule.h"

namespace tenon {

// The rules of one run of the rewriter, by the operator of their root.
class RuleTable {
 public:
  struct Entry {
    const Rule* rule;
    // These are looked up when they are first needed.
    std::optional<detail::KnownRule> known;
    RuleStatistics* statistics = nullptr;
  };
  // Some rules in their order, with a bit of the tree for each.
  struct Group {
    std::vector<Entry> entries;
    PatternTree tree;
  };

  explicit RuleTable(std::span<const RuleSet* const> sets) : sets_(sets) {}

  // Those that can have the node as their root. Valid until the next call.
  std::span<Group> For(const Node& node) {
    const uint32_t index = detail::Editor::OperatorIndex(node);
    return index < by_operator_.size() && by_operator_[index] ? *by_operator_[index] : Fill(node);
  }

 private:
  [[gnu::noinline]] std::vector<Group>& Fill(const Node& node) {
    const uint32_t index = detail::Editor::OperatorIndex(node);
    if (index >= by_operator_.size()) by_operator_.resize(index + 1);
    std::vector<Group>& groups = by_operator_[index].emplace();
    for (const RuleSet* set : sets_) {
      for (const Rule& rule : set->rules()) {
        if (!CanBeRootOf(PartOf(rule.pattern), node)) continue;
        if (groups.empty() || groups.back().tree.size() == PatternTree::kMostPatterns) {
          groups.emplace_back();
        }
        groups.back().entries.push_back({&rule});
        groups.back().tree.Add(PartOf(rule.pattern));
      }
    }
    return groups;
  }

  std::span<const RuleSet* const> sets_;
  std::vector<std::optional<std::vector<Group>>> by_operator_;
};

}  // namespace tenon
