#pragma once

#include <array>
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
    // Its bits in the tree: one for each alternative at the root.
    PatternTree::Set bits = 0;
    // These are looked up when they are first needed.
    std::optional<detail::KnownRule> known;
    RuleStatistics* statistics = nullptr;
  };
  // Some rules in their order.
  struct Group {
    std::vector<Entry> entries;
    std::array<uint8_t, PatternTree::kMostPatterns> entry_of_bit = {};
    PatternTree tree;
  };

  explicit RuleTable(std::span<const RuleSet* const> sets) : sets_(sets) {}

  // Those that can have the node as their root. Valid until the next call.
  std::span<Group> For(const Node& node) {
    const uint32_t index = detail::Editor::OperatorIndex(node);
    return index < by_operator_.size() && by_operator_[index] ? *by_operator_[index] : Fill(node);
  }

 private:
  std::vector<Group>& Fill(const Node& node);

  std::span<const RuleSet* const> sets_;
  std::vector<std::optional<std::vector<Group>>> by_operator_;
};

}  // namespace tenon
