#include "tenon/rewrite/rewriter.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <bit>
#include <set>

#include "lib/core/analysis/inferrer.h"
#include "lib/core/analysis/node_checks.h"
#include "lib/core/ir/editor.h"
#include "lib/core/ir/trail_mark.h"
#include "lib/core/ir/whole_savepoint.h"
#include "lib/core/pass/pass_run.h"
#include "lib/core/rewrite/edited_nodes.h"
#include "lib/core/rewrite/explainer.h"
#include "lib/core/rewrite/folder.h"
#include "lib/core/rewrite/matcher.h"
#include "lib/core/rewrite/pacing.h"
#include "lib/core/rewrite/rewrite_checks.h"
#include "lib/core/rewrite/rounding.h"
#include "lib/core/rewrite/rule_table.h"
#include "lib/core/rewrite/substitution.h"
#include "lib/core/rewrite/user_search.h"
#include "lib/core/rewrite/watches.h"
#include "lib/core/rewrite/worklist.h"
#include "lib/core/support/access.h"
#include "lib/core/support/stopwatch.h"
#include "tenon/shape/hidden_shapes.h"
#include "tenon/text/text.h"
#include "tenon/verify/misfits.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

using detail::Editor;

// Rules that fire more often than this are taken to undo each other.
constexpr size_t kRewritesPerNode = 50;
constexpr size_t kRewritesBesides = 10'000;
constexpr size_t kRewritesToName = 100;

constexpr std::string_view kTouchesEncoding =
    "it touches a tensor that has an encoding, and does not declare HandlesEncodings()";

class Rewriter {
  using Stage = Explainer::Stage;
  using Nodes = absl::InlinedVector<const Node*, 4>;

 public:
  Rewriter(Graph& graph, PassContext& context, const RewriteOptions& options)
      : graph_(graph),
        context_(context),
        options_(options),
        run_(detail::Access::run(context)),
        module_state_(Editor::State(graph.module())),
        target_(context.shared<RewriteTarget>()),
        start_(graph.module()),
        rounding_(run_),
        inferrer_(options.infer_shapes ? &facts_ : nullptr, Caller::current()),
        edited_(inferrer_, facts_, options.infer_shapes),
        worklist_(graph),
        pacing_(worklist_.initial_ports()),
        search_(worklist_.initial_size()),
        watches_(worklist_.initial_size()),
        rewrites_before_(run_.statistics.rules),
        rules_(options.rules),
        is_restricted_(run_.pipeline.options.rewrite_limit || !run_.pipeline.skipped.empty()),
        has_encodings_(detail::Access::state(graph.context()).has_encodings),
        rewrites_left_(kRewritesBesides + kRewritesPerNode * worklist_.initial_size()) {
    if (options.fold) folder_.emplace(graph, context, facts_, rounding_);
    if (run_.pipeline.options.explain.empty()) return;
    explainer_ = std::make_unique<Explainer>(context, worklist_.initial_size());
    for (const RuleSet* set : options.rules) {
      for (const Rule& rule : set->rules()) explainer_->Offer(rule);
    }
  }

  absl::Status Run() {
    if (options_.infer_shapes) inferrer_.InferGraph(graph_);
    inferrer_.TakeChangedContents();
    hiding_nodes_ = FindNodesThatHideShapes(graph_);
    if (!hiding_nodes_.empty()) {
      context_.Count("visits declined to nodes that hide a shape from the runtime",
                     std::ssize(hiding_nodes_));
    }
    edits_read_ = start_.edits().size();
    while (Node* node = NextNode()) {
      const bool is_stale = worklist_.needs_inference() && options_.infer_shapes;
      if (node->is_erased() || (!is_stale && IsPlainlyIdle(*node))) continue;
      module_state_.cancellation.Step();
      const uint64_t revision = module_state_.revision;
      if (is_stale) inferrer_.Infer(*node);
      const bool rewrote = explainer_ ? VisitAndExplain(*node) : Visit(*node);
      if (!rewrote && !is_stale && module_state_.revision == revision) continue;
      if (!faults().empty()) return absl::InternalError("a rule left the graph invalid");
      if (rewrites_left_ == 0) {
        return absl::InternalError("the rules do not settle; the last to fire were '" +
                                   absl::StrJoin(last_rules_, "', '") + "'");
      }
      QueueWhatChanged();
      start_.FreeInterimTensors();
    }
    Finish();
    return absl::OkStatus();
  }

 private:
  std::vector<Violation>& faults() { return run_.violations; }

  [[gnu::always_inline]] Node* NextNode() {
    if (Node* node = worklist_.Pop()) return node;
    for (Node* root : pacing_.StartNextWave()) worklist_.Push(*root, /*needs_inference=*/false);
    for (Node* root : watches_.TakeWoken()) worklist_.Push(*root, /*needs_inference=*/false);
    return worklist_.Pop();
  }

  // The quick test that most nodes of a peephole pass meet.
  [[gnu::always_inline]] bool IsPlainlyIdle(const Node& node) {
    return !folder_ && !explainer_ && rules_.For(node).empty();
  }

  // Why the node must stay as it is, or else empty.
  [[gnu::always_inline]] std::string_view Obstacle(const Node& node) const {
    if (node.has_attribute_reference()) return "an attribute of the node refers to its function's";
    if (inferrer_.IsContradictory(node)) return "the node will fail if it runs";
    if (!hiding_nodes_.empty() && hiding_nodes_.contains(&node)) {
      return "the node hides a shape from the runtime, and the model depends on that";
    }
    return {};
  }

  [[gnu::cold]] bool VisitAndExplain(Node& node) {
    if (node.is_boundary()) return false;
    UpdateSearches();
    for (const RuleTable::Group& group : rules_.For(node)) {
      for (const RuleTable::Entry& entry : group.entries) {
        std::string_view obstacle = Obstacle(node);
        if (options_.only && !options_.only(node))
          obstacle = "the pass applies no rule to this node";
        if (!context_.MayRewrite(entry.rule->name)) obstacle = "the limit on rewrites is reached";
        explainer_->Examine(*entry.rule, node, obstacle);
      }
    }
    const bool rewrote = Visit(node);
    if (rewrote) explainer_->Fired(detail::kFoldRule, {});
    explainer_->Conclude();
    return rewrote;
  }

  [[gnu::always_inline]] bool Visit(Node& node) {
    if (node.is_boundary() || !Obstacle(node).empty()) return false;
    if (!(folder_ && TryFold(node)) && !TryRules(node)) return false;
    has_rewritten_ = true;
    --rewrites_left_;
    worklist_.Push(node, /*needs_inference=*/false);
    return true;
  }

  template <class Attempt>
  bool Timed(std::string_view rule, const Attempt& attempt) {
    if (!run_.pipeline.options.time_rules) return attempt();
    const Stopwatch stopwatch(detail::EntryFor(run_.statistics.rules, rule).seconds);
    return attempt();
  }

  bool TryFold(Node& node) {
    return Timed(detail::kFoldRule, [&] { return folder_->TryFold(node); });
  }

  [[gnu::always_inline]] bool TryRules(Node& node) {
    const std::span<RuleTable::Group> groups = rules_.For(node);
    if (groups.empty() || (options_.only && !options_.only(node))) return false;
    for (RuleTable::Group& group : groups) {
      for (auto left = explainer_ ? group.tree.all() : group.tree.Candidates(node); left != 0;) {
        RuleTable::Entry& entry = group.entries[group.entry_of_bit[std::countr_zero(left)]];
        left &= ~entry.bits;
        const std::string_view name = entry.rule->name;
        if ((!is_restricted_ || context_.MayRewrite(name)) &&
            Timed(name, [&] { return TryRule(entry, node); })) {
          return true;
        }
      }
    }
    return false;
  }

  void UpdateSearches() {
    const std::span<const Edit> edits = start_.edits().subspan(edits_searched_);
    edits_searched_ += edits.size();
    search_.Update(edits);
    if (explainer_) explainer_->Update(edits);
  }

  bool Refuse(const Rule& rule, Stage stage, std::string_view reason) {
    if (explainer_) explainer_->Refused(rule, stage, reason);
    return false;
  }

  bool TryRule(RuleTable::Entry& entry, Node& root) {
    const Rule& rule = *entry.rule;
    if (has_encodings_ && !rule.handles_encodings && TouchesEncoding(root)) {
      return Refuse(rule, Stage::kMatched, kTouchesEncoding);
    }
    const auto attempt = [&](const WholeMatch& found) { return TryMatch(entry, found); };
    const detail::MatchingMark mark(module_state_, {rule.name, rule.where});
    try {
      if (PartOf(rule.pattern).is_plain) return ForEachPlainMatch(rule.pattern, root, attempt);
      if (pacing_.HasJustMerged(rule, root)) return false;
      UpdateSearches();
      if (ForEachMatch(rule.pattern, root, search_, &watches_, attempt)) return true;
      if (search_.was_cut_short()) {
        context_.Count("searches cut short among a value's many users");
        if (explainer_) explainer_->CutShort(rule);
      }
      return false;
    } catch (...) {
      // Names the rule if a guard in its pattern threw: a scope for each attempt costs too much.
      const RuleScope scope(graph_.module(), rule.name, rule.where);
      throw;
    }
  }

  // Ask only between rewrites.
  bool MayChange(const Rule& rule, const Node& node) {
    return Obstacle(node).empty() &&
           (rule.deviation == Deviation::kNone || rounding_.Allows(node, rule.deviation));
  }

  bool RefuseToChange(const Rule& rule, Stage stage, const Node& node) {
    if (!Obstacle(node).empty()) return Refuse(rule, stage, Obstacle(node));
    return Refuse(rule, stage,
                  run_.pipeline.options.exact
                      ? "it is inexact, and this run is exact"
                      : "it is inexact, and something downstream would see the rounding");
  }

  // An inexact rule that declined here before runs ahead of the question whether it may fire. So a
  // round that has nothing to do is spared the analysis of the whole graph.
  bool IsLikelyToDecline(const RuleTable::Entry& entry, const WholeMatch& found) const {
    return entry.rule->deviation != Deviation::kNone && found.roots.size() == 1 && !explainer_ &&
           run_.pipeline.HasDeclined(entry.known->index(), *found.roots.front());
  }

  bool TryMatch(RuleTable::Entry& entry, const WholeMatch& found) {
    const Rule& rule = *entry.rule;
    if (!entry.known) entry.known.emplace(graph_.module(), rule.name, rule.where);
    Nodes cleared;
    for (const Node* root : found.roots) {
      if (IsLikelyToDecline(entry, found)) break;
      if (!MayChange(rule, *root)) return RefuseToChange(rule, Stage::kMatched, *root);
      cleared.push_back(root);
    }
    for (const Node* user : found.users) {
      if (MayChange(rule, *user)) cleared.push_back(user);
    }
    if (pacing_.MustWait(rule, *found.roots.front())) return false;
    return entry.known->Run(module_state_, [&] { return Apply(entry, found, cleared); });
  }

  // The nodes that it would change, and about which MayChange has yet to say yes.
  Nodes Uncleared(const Rule& rule, const WholeMatch& found, const Replacement& replacement,
                  const Nodes& cleared, uint32_t first_new_node) const {
    Nodes nodes;
    const auto add = [&](const Node* node) {
      if (node == nullptr || node->id() >= first_new_node) return;
      if (rule.deviation == Deviation::kNone && Obstacle(*node).empty()) return;
      if (std::ranges::count(cleared, node) == 0) nodes.push_back(node);
    };
    if (rule.deviation != Deviation::kNone) add(found.roots.front());
    if (replacement.in_place()) std::ranges::for_each(found.users, add);
    for (const Replacement::Pair& pair : replacement.pairs()) {
      if (const Value* old = pair.old_value.get()) add(old->producer());
    }
    return nodes;
  }

  // Carries the replacement out. Says why it must be undone, or else nothing.
  std::string_view Install(const Rule& rule, const WholeMatch& found,
                           const Replacement& replacement, const Savepoint& rewrite) {
    for (const Replacement::Pair& pair : replacement.pairs()) {
      const Value* old = pair.old_value.get();
      if (rule.deviation != Deviation::kNone && old != nullptr && old->producer() == nullptr) {
        return "it is inexact, and replaces an argument";
      }
    }
    if (!replacement.in_place()) {
      const std::string_view refusal = Substitute(rule, found, replacement, rewrite, &faults());
      if (!refusal.empty()) return refusal;
    }
    if (!rewrite.changed()) return "it made no edit";
    if (!faults().empty()) return {};
    EraseLeftovers(rewrite, rule.where);
    if (!rule.handles_encodings && TouchesEncoding(rewrite)) return kTouchesEncoding;
    if (options_.respect_target && LeavesTarget(rewrite, target_)) {
      return "it makes a node that the target rejects";
    }
    if (!rule.changes_types && !replacement.in_place() && ExposedContradiction(rewrite)) {
      return "it would lay bare a node that cannot run";
    }
    return {};
  }

  bool Apply(RuleTable::Entry& entry, const WholeMatch& found, Nodes& cleared) {
    const Rule& rule = *entry.rule;
    Savepoint rewrite(graph_.module());
    const uint32_t first_new_node = module_state_.num_nodes;
    Match match = detail::Access::Make<Match>(found.roots, found.bindings, facts_, context_);
    const Replacement replacement = rule.rewrite(match);
    if (replacement.declines()) {
      if (explainer_) explainer_->Declined(rule, replacement);
      if (rewrite.changed()) {
        rewrite.Rollback();
      } else if (rule.deviation != Deviation::kNone) {
        run_.pipeline.NoteDeclined(entry.known->index(), *found.roots.front());
      }
      return false;
    }
    // Only now is it known what else the rule replaces. It runs again once that is allowed.
    if (const Nodes more = Uncleared(rule, found, replacement, cleared, first_new_node);
        !more.empty()) {
      rewrite.Rollback();
      for (const Node* node : more) {
        if (!MayChange(rule, *node)) return RefuseToChange(rule, Stage::kBuilt, *node);
        cleared.push_back(node);
      }
      return Apply(entry, found, cleared);
    }
    return Keep(entry, found, replacement, rewrite);
  }

  // Unless something speaks against the rewrite, which is then undone.
  [[gnu::noinline]] bool Keep(RuleTable::Entry& entry, const WholeMatch& found,
                              const Replacement& replacement, Savepoint& rewrite) {
    const Rule& rule = *entry.rule;
    if (const std::string_view refusal = Install(rule, found, replacement, rewrite);
        !refusal.empty()) {
      rewrite.Rollback();
      return Refuse(rule, Stage::kBuilt, refusal);
    }
    if (faults().empty()) faults() = edited_.Check(rewrite);
    if (rule.undo_if_ill_typed && !faults().empty() && std::ranges::all_of(faults(), IsOfTypes)) {
      UndoIllTyped(rule, *found.roots.front(), rewrite);
      return Refuse(rule, Stage::kBuilt, "its result would be invalid");
    }
    if (explainer_) explainer_->Fired(rule.name, rewrite.edits());
    run_.CountRewrite(rule.name, entry.statistics);
    pacing_.Charge(rule, rewrite.edits());
    if (found.roots.size() + found.users.size() > 1) pacing_.NoteMerge(rule, rewrite.edits());
    if (rewrites_left_ <= kRewritesToName) last_rules_.insert(rule.name);
    return true;
  }

  [[gnu::cold]] void UndoIllTyped(const Rule& rule, const Node& root, Savepoint& rewrite) {
    const Violation fault = std::exchange(faults(), {}).front();
    std::vector<Node*> edited;
    for (const Edit& edit : rewrite.edits()) {
      if (ChangesComputation(edit) && !IsRedirection(edit)) edited.push_back(&edit.node());
    }
    rewrite.Rollback();
    // The inferrer still holds what it made of the edited nodes.
    for (Node* node : edited) {
      if (!node->is_erased()) inferrer_.Infer(*node);
    }
    if (!undone_.emplace(root.id(), rule.name).second) return;
    Diagnostic warning = Describe(
        {.invariant = "rule-undone",
         .message = fault.message,
         .node = &root,
         .notes = {"either this node fails if it runs, or the rule is at fault"}},
        absl::StrCat("the rule '", rule.name, "' is not applied: its result would be invalid"));
    warning.severity = Severity::kWarning;
    context_.Report(std::move(warning));
  }

  void QueueWhatChanged() {
    const std::span<const Edit> edits = start_.edits().subspan(edits_read_);
    edits_read_ += edits.size();
    watches_.Update(edits);
    worklist_.PushConcerned(edits, edited_);
    edited_.EndRewrite();
    if (!inferrer_.has_changed_contents()) return;
    for (const Value* value : inferrer_.TakeChangedContents()) {
      worklist_.PushUsers(*value, /*needs_inference=*/true);
    }
  }

  void Finish() {
    if (folder_) folder_->Finish();
    bool has_misfit = false;
    for (const Violation& contradiction : inferrer_.Finish()) {
      const Node& node = *contradiction.node;
      if (node.is_boundary()) {
        context_.Report(DescribeCorrection(contradiction));
        continue;
      }
      // ONNX's runtimes infer shapes as they load a model, also in a branch that is never taken.
      has_misfit |= node.block().owner() == nullptr || graph_.opset("") != 0;
      Diagnostic warning = Describe(contradiction, Subject(node) + " will fail if it runs");
      warning.severity = Severity::kWarning;
      warning.code = "contradiction";
      context_.Report(std::move(warning));
    }
    // Types that were refined and weakened again are no change, or a repeat would never end.
    if (!has_rewritten_ && options_.infer_shapes && inferrer_.ChangedNoType()) start_.Rollback();
    if (has_rewritten_ && has_misfit && WouldReadAsInvalid(graph_)) UndoRun();
  }

  [[gnu::cold]] void UndoRun() {
    start_.Rollback();
    int64_t undone = 0;
    for (auto& [name, statistics] : run_.statistics.rules) {
      const auto before = rewrites_before_.find(name);
      const int64_t kept = before != rewrites_before_.end() ? before->second.rewrites : 0;
      undone += std::exchange(statistics.rewrites, kept) - kept;
    }
    context_.Count("rewrites undone with their whole run", undone);
    context_.Report(
        {.severity = Severity::kWarning,
         .title =
             absl::StrCat("all rewrites of this run of '", run_.step.pass->name, "' are undone"),
         .code = "run-undone",
         .message =
             "they lay bare a node that cannot run, so the result would be refused as invalid",
         .notes = {"mend that node, and the model will be optimized"}});
  }

  Graph& graph_;
  PassContext& context_;
  const RewriteOptions& options_;
  detail::PassRun& run_;
  detail::ModuleState& module_state_;
  const RewriteTarget& target_;
  detail::WholeSavepoint start_;
  size_t edits_read_ = 0;
  detail::RoundingGate rounding_;
  ShapeFacts facts_;
  Inferrer inferrer_;
  EditedNodes edited_;
  Worklist worklist_;
  Pacing pacing_;
  UserSearch search_;
  size_t edits_searched_ = 0;
  Watches watches_;
  std::unique_ptr<Explainer> explainer_;
  absl::flat_hash_set<const Node*> hiding_nodes_;
  const decltype(PassStatistics::rules) rewrites_before_;
  std::optional<Folder> folder_;
  RuleTable rules_;
  // Whether some rule may be skipped, or past the limit on rewrites.
  bool is_restricted_;
  const bool& has_encodings_;
  bool has_rewritten_ = false;
  size_t rewrites_left_;
  std::set<std::string_view> last_rules_;
  // The roots and rules that have had their warning.
  std::set<std::pair<uint32_t, std::string_view>> undone_;
};

}  // namespace

absl::Status Rewrite(Graph& graph, PassContext& context, const RewriteOptions& options) {
  return Rewriter(graph, context, options).Run();
}

absl::Status Rewrite(Graph& graph, PassContext& context, const RuleSet& rules) {
  return Rewrite(graph, context, {.rules = {&rules}});
}

}  // namespace tenon
