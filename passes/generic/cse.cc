// Common subexpression elimination: a node gives way to an equal one that dominates it.
//
//   %a = Add(%x, %y)            %a = Add(%x, %y)
//   %b = Add(%y, %x)      ->    return %a, %a
//   return %a, %b
//
// The only reader of a value can have no twin, and most nodes are that. They are set aside, and
// enter the table only if a merge brings that value more readers. A node with blocks waits likewise
// until another has the same outline, since its hash takes all that is nested in it.

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <optional>
#include <vector>

#include "passes/generic/equivalence.h"
#include "passes/generic/generic_passes.h"
#include "passes/generic/kept_apart.h"
#include "passes/generic/node_queries.h"
#include "tenon/core.h"

namespace tenon {
namespace {

// Equal nodes that their annotations keep apart share a hash. This keeps the pass linear on them.
constexpr int kMaxCandidates = 64;

bool IsOnlyReader(const Node& node) {
  for (const Value* input : node.inputs()) {
    if (input != nullptr && input->has_one_use()) return true;
  }
  return false;
}

// File formats want a block to define its own results, so merging this would only add a copy.
bool IsReturnedConstant(const Node& node) {
  if (node.def().role != Role::kConstant || node.num_outputs() != 1) return false;
  const Value& value = node.output();
  return value.has_one_use() && &value.uses().begin()->user() == &node.block().boundary();
}

class Merger {
 public:
  Merger(Graph& graph, int threads)
      : graph_(graph),
        hasher_(threads),
        matcher_(graph.context().registry()),
        is_set_aside_(graph.module().node_id_limit()),
        is_open_(graph.module().node_id_limit()) {}

  // Nothing if it met a node that stays apart and was not prepared. Its merges must then be undone.
  std::optional<int64_t> Run() {
    return VisitBlock(graph_) ? std::optional(merged_) : std::nullopt;
  }
  Merger& PrepareToKeepApart() {
    is_kept_apart_ = FindNodesKeptApart(graph_, hasher_);
    return *this;
  }

 private:
  using Table = absl::flat_hash_map<uint64_t, uint32_t>;
  // To the one node that has had an outline; null once there are more.
  using Outlines = absl::flat_hash_map<uint64_t, Node*>;
  static constexpr uint32_t kNoEntry = 0;
  struct Entry {
    Node* node = nullptr;
    uint32_t older = kNoEntry;
  };

  bool VisitBlock(Block& block) {
    is_open_[block.boundary().id()] = true;
    for (Node* next = block.first(); next != nullptr;) {
      Node& node = *std::exchange(next, next->next());
      if (node.def().stays_apart && is_kept_apart_.empty()) return false;
      if (node.num_blocks() != 0) {
        for (Block& child : node.children()) {
          if (!(node.def().isolated ? VisitIsolated(child) : VisitBlock(child))) return false;
        }
      }
      if (IsOnlyReader(node)) {
        is_set_aside_[node.id()] = true;
      } else if (!WaitsForLikeOutline(node) && MayMerge(node)) {
        Visit(node);
      }
    }
    is_open_[block.boundary().id()] = false;
    return true;
  }

  // Its nodes cannot give way to those around it.
  bool VisitIsolated(Block& block) {
    Table outer = std::exchange(table_, {});
    Outlines outer_outlines = std::exchange(outlines_, {});
    const bool is_done = VisitBlock(block);
    table_ = std::move(outer);
    outlines_ = std::move(outer_outlines);
    return is_done;
  }

  bool WaitsForLikeOutline(Node& node) {
    if (node.num_blocks() == 0) return false;
    const auto [entry, is_first] = outlines_.try_emplace(HashOutline(node), &node);
    if (is_first) return true;
    if (Node* first = std::exchange(entry->second, nullptr)) Enter(*first);
    return false;
  }

  void Visit(Node& node) {
    uint32_t& newest = table_[hasher_.Hash(node)];
    uint32_t* link = &newest;
    for (int tried = 0; *link != kNoEntry && tried < kMaxCandidates;) {
      Entry& entry = entries_[*link];
      if (!IsInScope(*entry.node) || IsMutable(*entry.node)) {
        *link = entry.older;
      } else if (matcher_.Match(*entry.node, node)) {
        if (!IsReturnedConstant(node) && !IsMutable(node)) Merge(*entry.node, node);
        return;
      } else {
        link = &entry.older;
        ++tried;
      }
    }
    Insert(node, newest);
  }

  void Insert(Node& node, uint32_t& newest) {
    entries_.push_back({&node, newest});
    newest = static_cast<uint32_t>(entries_.size() - 1);
  }

  void Merge(Node& kept, Node& duplicate) {
    for (Value& output : kept.outputs()) {
      if (output.has_one_use()) Recall(output.uses().begin()->user());
    }
    for (Value& output : duplicate.outputs()) {
      if (output.has_uses()) output.ReplaceAllUsesWith(kept.output(output.index()));
    }
    matcher_.MergeAnnotations();
    duplicate.Erase();
    ++merged_;
  }

  void Recall(Node& node) {
    if (!is_set_aside_[node.id()]) return;
    is_set_aside_[node.id()] = false;
    if (!node.is_erased() && !WaitsForLikeOutline(node)) Enter(node);
  }

  void Enter(Node& node) {
    if (IsInScope(node) && MayMerge(node)) Insert(node, table_[hasher_.Hash(node)]);
  }

  bool IsInScope(const Node& node) const {
    return !node.is_erased() && is_open_[node.block().boundary().id()];
  }

  bool MayMerge(const Node& node) {
    return node.num_outputs() != 0 && !node.has_attribute_reference() &&
           effects_.Of(node) == Effects::kNone &&
           (is_kept_apart_.empty() || !is_kept_apart_[node.id()]);
  }

  bool IsMutable(const Node& node) {
    // First needed before the first merge, and no merge changes what is written.
    if (mutable_values_ == nullptr) mutable_values_ = graph_.Analysis<MutableValues>();
    return mutable_values_->Touches(node);
  }

  Graph& graph_;
  EffectCache effects_;
  NodeHasher hasher_;
  NodeMatcher matcher_;
  std::shared_ptr<const MutableValues> mutable_values_;
  // From a hash to the newest node that has it. Nodes out of scope are unlinked when met.
  Table table_;
  Outlines outlines_;
  std::vector<Entry> entries_{1};
  std::vector<bool> is_set_aside_;
  std::vector<bool> is_kept_apart_;
  // By the id of a block's boundary: whether the walk is inside it.
  std::vector<bool> is_open_;
  int64_t merged_ = 0;
};

void Cse(Graph& graph, PassContext& context) {
  if (context.is_idle()) return;
  // Most graphs have no node that stays apart, and are spared the search.
  Savepoint start(graph.module());
  std::optional<int64_t> merged = Merger(graph, context.threads()).Run();
  if (!merged) {
    start.Rollback();
    merged = Merger(graph, context.threads()).PrepareToKeepApart().Run();
  }
  if (merged > 0) context.Count("nodes merged", merged.value_or(0));
}

}  // namespace

void RegisterCse(Registry& registry) {
  registry.AddPass("cse", "Merges nodes that compute the same thing, and equal constants", Cse);
}

}  // namespace tenon
