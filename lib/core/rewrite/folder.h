#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lib/core/ir/known_rule.h"
#include "lib/core/rewrite/rounding.h"
#include "tenon/eval/folding.h"
#include "tenon/ir/mutable_values.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/rewrite/rewriter.h"

namespace tenon {

// Replaces nodes by constants, and decided branches by their contents, within the budgets.
class Folder {
 public:
  Folder(Graph& graph, PassContext& context, const ShapeFacts& facts,
         detail::RoundingGate& rounding);

  // Whether it replaced the node, or some of its outputs.
  bool TryFold(Node& node);
  // Counts the declines, and warns of the undefined results, of nodes that are still there.
  void Finish();

 private:
  // What all folds of a pipeline have spent.
  struct Ledger {
    bool is_open = false;
    int64_t bytes_left = 0;
    int64_t work_left = 0;
    // The bytes of each graph's constants, as far as `bytes_left` has accounted for them.
    absl::flat_hash_map<const Graph*, int64_t> constant_bytes;
    absl::flat_hash_set<uint32_t> counted_declines;
  };

  // What a kernel computed for a node's outputs. No values if it declined.
  struct Results {
    std::vector<Attribute> values;
    int64_t bytes = 0;
    bool is_over_budget = false;
  };

  struct RuleAccount {
    detail::KnownRule known;
    RuleStatistics* statistics = nullptr;
  };

  RuleAccount& Account(std::string_view rule);
  bool FoldValues(Node& node);
  bool MayHaveResult(const Node& node) const;
  bool MayFold(const Node& node) const;
  bool FoldBranch(Node& node);
  bool FoldContents(Node& node);
  bool Evaluate(Node& node);
  bool EvaluateRegion(Node& first);
  // Spends work, but changes nothing. The results may take `room` bytes.
  Results Compute(const Node& node, std::span<const Attribute> inputs, int64_t room);
  bool Commit(Node& node, const Results& results, int64_t freed);
  // Null entries leave their outputs as they are.
  bool Replace(Node& node, std::span<const Attribute> results, std::string_view rule);
  bool PutConstants(Node& node, std::span<const Attribute> results);
  bool Decline(const Node& node, std::string_view reason);
  void UpdateLedger();

  Graph& graph_;
  PassContext& context_;
  const ShapeFacts& facts_;
  detail::RoundingGate& rounding_;
  Ledger& ledger_;
  bool is_ledger_current_ = false;
  int threads_;
  MutableValues mutable_values_;
  std::optional<RuleAccount> of_values_;
  std::optional<RuleAccount> of_contents_;
  std::vector<std::pair<const Node*, Diagnostic>> warnings_;
  std::vector<std::pair<const Node*, std::string>> declines_;
  // By node id: the first node of the region that it kept from growing.
  absl::flat_hash_map<uint32_t, Node*> blocked_regions_;
  absl::flat_hash_set<uint32_t> failed_regions_;
};

}  // namespace tenon
