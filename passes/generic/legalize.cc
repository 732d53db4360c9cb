#include "tenon/passes/legalize.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "passes/generic/dce.h"
#include "passes/generic/node_queries.h"
#include "passes/generic/type_conversion.h"
#include "passes/generic/unroll_loops.h"
#include "tenon/core.h"
#include "tenon/passes/surgery.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

// Definitions that refer to each other, or rules that undo them, must not run for ever.
constexpr int kMaxRounds = 32;
constexpr int64_t kMaxExpandedNodes = 5'000'000;
constexpr std::string_view kFromDefinition = "from the definition of ";
constexpr std::string_view kFromUnrolling = "from unrolling ";

class Legalizer {
 public:
  Legalizer(Graph& graph, PassContext& context, const Target& target)
      : graph_(graph), module_(graph.module()), context_(context), target_(target) {}

  absl::Status Run() {
    if (!target_.is_legal) throw IrError("a target needs is_legal");
    for (int round = 0; round < kMaxRounds; ++round) {
      if (absl::Status status = ApplyRules(); !status.ok()) return status;
      const Savepoint after_rules(module_);
      ConvertTypes(round == 0 && target_.convert_interface);
      if (target_.expand) ExpandAll();
      if (budget_ < 0) {
        return context_.Refuse(absl::StrCat("expanding operators and calls adds more than ",
                                            kMaxExpandedNodes, " nodes"));
      }
      if (!after_rules.changed()) return absl::OkStatus();
      EraseDeadCode(graph_);
    }
    return absl::FailedPreconditionError(
        absl::StrCat("legalizing has not settled after ", kMaxRounds, " rounds, and last expanded ",
                     last_expanded_.empty() ? "nothing" : last_expanded_));
  }

  // What the legalizer knows of why the node is left, or nothing.
  std::string Explain(const Node& node) const {
    const auto found = histories_.find(&node);
    return found != histories_.end() ? found->second : "";
  }

 private:
  absl::Status ApplyRules() {
    const RewriteOptions simplify{.rules = target_.simplifications,
                                  .fold = target_.fold,
                                  .infer_shapes = target_.infer_shapes,
                                  .only = [&](const Node& node) {
                                    return node.id() >= first_new_id_ || !target_.is_legal(node);
                                  }};
    const RewriteOptions lower{.rules = target_.rules,
                               .fold = target_.fold,
                               .infer_shapes = target_.infer_shapes,
                               .only = [&](const Node& node) { return !target_.is_legal(node); },
                               .respect_target = false};
    for (int round = 0; round < kMaxRounds; ++round) {
      if (!simplify.rules.empty() || (target_.fold && lower.rules.empty())) {
        if (absl::Status status = Rewrite(graph_, context_, simplify); !status.ok()) return status;
      }
      if (lower.rules.empty()) break;
      const uint32_t old_limit = module_.node_id_limit();
      if (absl::Status status = Rewrite(graph_, context_, lower); !status.ok()) return status;
      if (simplify.rules.empty() || !HasIllegalSince(old_limit)) break;
    }
    return absl::OkStatus();
  }

  bool HasIllegalSince(uint32_t first_id) const {
    for (const Node& node : graph_.Walk()) {
      if (node.id() >= first_id && !target_.is_legal(node)) return true;
    }
    return false;
  }

  void ConvertTypes(bool with_interface) {
    if (target_.conversions.empty()) return;
    const RuleScope scope(module_, "convert-type");
    TypeConverter converter(target_);
    if (with_interface) converter.ConvertInputs(graph_);
    for (Node& node : graph_.Walk()) {
      if (!target_.is_legal(node) && converter.Convert(node)) context_.Count("nodes converted");
    }
    if (with_interface) converter.ConvertOutputs(graph_);
    converter.EraseUnusedCasts();
  }

  void ExpandAll() {
    std::vector<Node*> pending = FindIllegal(graph_, target_);
    LoopUnroller unroller(graph_, [&](const Node& loop) { return MayExpand(loop); });
    // Calls are followed to their end here, since they can nest deeper than there are rounds.
    for (size_t i = 0; i < pending.size() && budget_ >= 0; ++i) {
      Node& node = *pending[i];
      if (node.is_erased() || !context_.MayRewrite("expand")) continue;
      if (!MayExpand(node)) continue;
      const std::string name = ToString(node.name());
      const bool is_call = node.callee() != nullptr;
      const std::string_view origin = IsUnrolled(node) ? kFromUnrolling : kFromDefinition;
      const uint32_t old_limit = module_.node_id_limit();
      const std::optional<std::vector<Node*>> made =
          IsUnrolled(node) ? Unroll(node, unroller) : Expand(node);
      if (!made) continue;
      context_.DidRewrite("expand");
      last_expanded_ = name;
      budget_ -= module_.node_id_limit() - old_limit;
      // The user knows the operator that the model has, and not those in between.
      std::string history = Explain(node);
      if (!history.starts_with(kFromDefinition)) history = absl::StrCat(origin, name);
      for (Node* outer : *made) {
        ForEachNested(*outer, [&](Node& inner) {
          if (inner.is_boundary() || target_.is_legal(inner)) return;
          histories_[&inner] = history;
          if (is_call && inner.callee() != nullptr) pending.push_back(&inner);
        });
      }
    }
  }

  bool MayExpand(const Node& node) const {
    return !target_.is_legal(node) && (!target_.should_expand || target_.should_expand(node));
  }
  static bool IsUnrolled(const Node& node) { return node.def().loop && !node.def().expand; }

  std::optional<std::vector<Node*>> Unroll(Node& loop, LoopUnroller& unroller) {
    const RuleScope scope(module_, "expand");
    absl::StatusOr<std::vector<Node*>> made = unroller.Unroll(loop, target_.max_unrolled_nodes);
    if (made.ok()) return *std::move(made);
    histories_[&loop] = absl::StrCat("not unrolled: ", made.status().message());
    return std::nullopt;
  }

  // The new nodes, or nothing if the node stays.
  std::optional<std::vector<Node*>> Expand(Node& node) {
    const RuleScope scope(module_, "expand");
    Savepoint trial(module_);
    absl::StatusOr<std::vector<Node*>> made = absl::NotFoundError("");
    if (node.callee() != nullptr) {
      made = InlineCall(node);
    } else if (node.def().expand && !node.has_attribute_reference()) {
      made = BuildDefinition(node);
    }
    if (made.ok()) {
      const std::vector<Violation> violations = VerifyChanges(trial);
      if (violations.empty()) return *std::move(made);
      made = absl::FailedPreconditionError(violations.front().message);
    }
    trial.Rollback();
    if (!made.status().message().empty()) {
      histories_[&node] = absl::StrCat("not expanded: ", made.status().message());
    }
    return std::nullopt;
  }

  absl::StatusOr<std::vector<Node*>> BuildDefinition(Node& node) const {
    const Node* before = node.previous();
    Builder builder = Builder::Before(node);
    const std::optional<std::vector<Value*>> values = node.def().expand(node, builder);
    if (!values) return absl::NotFoundError("");
    std::vector<Node*> made;
    for (Node* next = before != nullptr ? before->next() : node.block().first(); next != &node;
         next = next->next()) {
      made.push_back(next);
    }
    for (size_t i = 0; i < std::min(values->size(), node.num_outputs()); ++i) {
      Value* value = (*values)[i];
      if (value != nullptr && value->name().empty()) value->SetName(node.output(i).name());
    }
    node.ReplaceWith(*values);
    return made;
  }

  Graph& graph_;
  Module& module_;
  PassContext& context_;
  const Target& target_;
  uint32_t first_new_id_ = module_.node_id_limit();
  int64_t budget_ = kMaxExpandedNodes;
  std::string last_expanded_;
  absl::flat_hash_map<const Node*, std::string> histories_;
};

std::string Place(const Node& node) {
  std::string place = ToString(node.location());
  if (place.empty() && node.num_outputs() != 0) place = ToString(node.output());
  if (!node.graph().is_main()) absl::StrAppend(&place, " in ", ToString(node.graph().name()));
  return place.empty() ? "no location" : place;
}

// Reports what stays illegal and returns how many nodes that is.
absl::StatusOr<size_t> LegalizeAndReport(Graph& graph, PassContext& context, const Target& target) {
  Legalizer legalizer(graph, context, target);
  if (absl::Status status = legalizer.Run(); !status.ok()) return status;
  const std::vector<Node*> illegal = FindIllegal(graph, target);
  const Target explained{.name = target.name, .explain = [&](const Node& node) {
                           const std::string why = target.explain ? target.explain(node) : "";
                           return why.empty() ? legalizer.Explain(node) : why;
                         }};
  for (Diagnostic& error : DescribeIllegal(illegal, explained)) context.Report(std::move(error));
  return illegal.size();
}

absl::Status RefuseIllegal(size_t count, PassContext& context, const Target& target) {
  if (count == 0) return absl::OkStatus();
  return context.Refuse(
      absl::StrCat(count, count == 1 ? " node is" : " nodes are", " illegal for ", target.name));
}

// Sets the RewriteTarget, and keeps it only if `legalize` succeeds.
template <class Function>
absl::Status WithTarget(PassContext& context, const Target& target, const Function& legalize) {
  auto& shared = context.shared<RewriteTarget>();
  RewriteTarget outer = std::exchange(shared, {target.is_legal});
  absl::Status status = legalize();
  if (!status.ok()) shared = std::move(outer);
  return status;
}

}  // namespace

absl::Status Legalize(Graph& graph, PassContext& context, const Target& target) {
  return WithTarget(context, target, [&] {
    const absl::StatusOr<size_t> left = LegalizeAndReport(graph, context, target);
    return left.ok() ? RefuseIllegal(*left, context, target) : left.status();
  });
}

absl::Status LegalizePartly(Graph& graph, PassContext& context, const Target& target) {
  return WithTarget(context, target, [&] { return Legalizer(graph, context, target).Run(); });
}

std::vector<Node*> FindIllegal(const Graph& graph, const Target& target) {
  std::vector<Node*> illegal;
  for (Node& node : graph.Walk()) {
    if (!target.is_legal(node)) illegal.push_back(&node);
  }
  return illegal;
}

std::vector<Diagnostic> DescribeIllegal(const std::vector<Node*>& nodes, const Target& target) {
  std::vector<std::vector<const Node*>> groups;
  absl::flat_hash_map<std::string, size_t> group_of;
  for (const Node* node : nodes) {
    const auto [entry, is_new] = group_of.try_emplace(ToString(node->name()), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(node);
  }
  std::vector<Diagnostic> errors;
  for (const std::vector<const Node*>& group : groups) {
    const Node& first = *group.front();
    Diagnostic& error = errors.emplace_back();
    error.title = absl::StrCat(ToString(first.name()), " is illegal for ", target.name, " (",
                               group.size(), group.size() == 1 ? " node)" : " nodes)");
    error.code = "illegal-operator";
    error.location = ToString(first.location());
    error.snippet = Print(first);
    // The reason quotes names, and Format lets a message have several lines.
    if (target.explain) error.message = absl::StrReplaceAll(target.explain(first), {{"\n", "\\n"}});
    absl::flat_hash_set<std::string> seen = {absl::StrCat("also at ", Place(first))};
    for (const Node* node : std::span(group).subspan(1)) {
      std::string note = absl::StrCat("also at ", Place(*node));
      const std::string why = target.explain ? target.explain(*node) : "";
      if (!why.empty() && why != error.message) absl::StrAppend(&note, ": ", why);
      if (seen.insert(note).second) error.notes.push_back(std::move(note));
    }
  }
  return errors;
}

}  // namespace tenon
