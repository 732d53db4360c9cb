#include "passes/onnx/opsets/converter.h"

#include <absl/cleanup/cleanup.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <ranges>

#include "tenon/ir/clone.h"
#include "tenon/onnx/keys.h"
#include "tenon/onnx/versions.h"
#include "tenon/pass/registry.h"
#include "tenon/rewrite/apply.h"
#include "tenon/support/wording.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon::onnx::opsets {
namespace {

// The longest chain of stock rules is far shorter, so rules that go this deep undo each other.
constexpr int kDeepestChain = 64;
constexpr int64_t kOpsetWithSequences = 11;
constexpr int64_t kOpsetWithSpeltConstants = 12;
constexpr int64_t kOpsetWithoutExperiments = 10;
// ONNX Runtime had these before the standard took them over as they were.
constexpr OpName kForerunners[] = {kLayerNormalization, kThresholdedRelu};
// Tenon infers nothing for these at the opsets that deprecate or lack them.
constexpr OpName kOpaqueAndShapeKeeping[] = {
    kGroupNormalization,  kScatter, kThresholdedRelu, "Affine", "ImageScaler",
    "ParametricSoftplus", "Scale",  "ScaledTanh"};

struct Halt {
  Converter::Outcome outcome;
};

// A refusal that says already which part of a decomposition it is about.
class PartRefusal : public Refusal {
 public:
  using Refusal::Refusal;
};

bool IsInDefaultDomain(const Node& node) { return node.name().domain().empty(); }

void SetVersion(Graph& graph, int64_t opset) {
  if (graph.opset("") != opset) graph.SetOpset("", opset);
}

Finding FindingAbout(const Node& node, std::string reason) {
  return {Printable(node.name().name()), std::move(reason), Describe({.node = &node})};
}

// The nodes that were made since `start` and still exist, oldest first.
std::vector<Node*> NodesMadeSince(const Savepoint& start) {
  std::vector<Node*> made;
  for (const Edit& edit : start.edits()) {
    Node& node = edit.node();
    if (edit.kind() == EditKind::kCreate && !node.is_erased() && !node.is_boundary()) {
      made.push_back(&node);
    }
  }
  return made;
}

// Makes the node again, with all that is nested in it, for the opset that its graph has now.
Node& Restamp(Node& node) {
  const int64_t opset = node.graph().opset("");
  if (!IsInDefaultDomain(node) || node.op().version == opset) return node;
  ValueMap map;
  Builder builder = Builder::Before(node);
  Node& copy = Clone(node, builder, map);
  node.ReplaceWith(copy.outputs());
  return copy;
}

void RestampAll(Graph& graph, int64_t opset) {
  SetVersion(graph, opset);
  for (Node& node : graph.Walk()) Restamp(node);
  if (opset >= kOpsetWithSpeltConstants) return;
  for (Node& constant : graph.Walk(kConstant)) constant.Annotate(key::kSpelling, {});
}

// What is known of the first result of an operator that Tenon has no definition for.
std::optional<Type> TypeOfOpaque(const Node& node) {
  if (node.op().is_known || node.callee() != nullptr || node.num_outputs() == 0 ||
      node.output().is_absent() || node.optional_input(0) == nullptr) {
    return std::nullopt;
  }
  if (std::ranges::count(kOpaqueAndShapeKeeping, node.name()) == 0) return std::nullopt;
  return node.input().type();
}

// Of nodes that are listed last to first, moves to the front those that nothing depends on.
std::span<Node* const> PutUnusedFirst(std::vector<Node*>& nodes) {
  absl::flat_hash_set<const Node*> unused;
  const auto is_idle = [&](const Use& use) { return unused.contains(&use.user()); };
  for (const Node* node : nodes) {
    bool is_unused = node->num_blocks() == 0 && node->effects() != Effects::kObservable;
    for (const Value& output : node->outputs()) {
      is_unused = is_unused && std::ranges::all_of(output.uses(), is_idle);
    }
    if (is_unused) unused.insert(node);
  }
  std::ranges::stable_partition(nodes, [&](const Node* node) { return unused.contains(node); });
  return {nodes.data(), unused.size()};
}

// False unless the node's results are the same in every run.
bool ReplaceByConstants(Node& node, const Knowledge& knowledge) {
  if (node.num_blocks() > 0 || node.num_inputs() == 0 || node.effects() != Effects::kNone)
    return false;
  for (const Value& output : node.outputs()) {
    if (!knowledge.ValueOf(output)) return false;
  }
  Builder builder = Builder::Before(node);
  std::vector<Value*> constants;
  for (const Value& output : node.outputs()) {
    constants.push_back(builder.Constant(knowledge.ValueOf(output)));
  }
  node.ReplaceWith(constants);
  return true;
}

// What the model said of a node and its outputs passes to the new ones that stand for them.
void Substitute(Node& node, std::vector<Value*> values, uint32_t first_new_value) {
  values.resize(node.num_outputs());
  for (const Value& output : node.outputs()) {
    Value* value = values[output.index()];
    if (value == nullptr || value->id() < first_new_value) continue;
    if (const std::optional<Type> both = Meet(output.type(), value->type())) value->SetType(*both);
    value->SetDeclaredType(output.declared_type());
    if (value->constant() != nullptr) continue;
    for (const auto& [key, note] : output.annotations()) value->Annotate(key, note);
    for (const auto& [key, note] : node.annotations()) value->producer()->Annotate(key, note);
  }
  node.ReplaceWith(values);
}

}  // namespace

Converter::Converter(PassContext& pass, History& history, int64_t target)
    : pass_(pass), history_(history), errand_(pass.shared<Errand>()), target_(target) {
  for (const Rule& rule :
       pass.context().registry().rules(kRuleGroup).rules() | std::views::reverse) {
    rules_[rule.name].push_back(&rule);
  }
}

template <class Work>
Converter::Outcome Converter::Run(Module& module, const Work& for_each_graph) {
  errand_ = {.knowledge = &knowledge_, .history = &history_};
  const absl::Cleanup forget = [this] { errand_ = {}; };
  try {
    for (Graph* graph : module.graphs()) {
      if (VersionIn(*graph, "") < kOldestOpset) LeaveEarlyOpsets(*graph);
      if (VersionIn(*graph, "") == target_ || VersionIn(*graph, "") < kOldestOpset) continue;
      const auto blocked = std::ssize(blockers_);
      const auto remarked = std::ssize(caveats_);
      for_each_graph(*graph);
      std::reverse(blockers_.begin() + blocked, blockers_.end());
      std::reverse(caveats_.begin() + remarked, caveats_.end());
    }
    if (blockers_.empty() && !allowance_) Finish(module);
  } catch (const Halt& halt) {
    return halt.outcome;
  }
  return blockers_.empty() ? Outcome::kDone : Outcome::kBlocked;
}

Converter::Outcome Converter::Convert(Module& module, bool counted) {
  is_counted_ = counted;
  return Run(module, [this](Graph& graph) {
    std::vector<Node*> nodes = Survey(graph);
    const std::span<Node* const> unused = PutUnusedFirst(nodes);
    CarryOrErase(unused);
    for (Node* node : nodes | std::views::drop(unused.size())) CarryOrBlock(*node, target_);
  });
}

Converter::Outcome Converter::Rehearse(Module& module, int64_t rewrites) {
  allowance_ = rewrites;
  return Run(module, [&](Graph& graph) {
    const int64_t home = VersionIn(graph, "");
    std::vector<Node*> nodes = Survey(graph);
    PutUnusedFirst(nodes);
    for (Node* node : nodes) {
      Savepoint start(module);
      const int64_t before = *allowance_;
      CarryOrBlock(*node, target_);
      const int64_t left = *std::exchange(allowance_, std::nullopt);
      for (Node* made : NodesMadeSince(start) | std::views::reverse) CarryOrBlock(*made, home);
      allowance_ = left;
      if (!std::exchange(blockers_, {}).empty()) {
        start.Rollback();
      } else if (left < before) {
        last_returned_ = rewrites - left;
      }
      SetVersion(graph, home);
      for (Node* made : NodesMadeSince(start)) {
        if (!made->is_erased()) Restamp(*made);
      }
    }
  });
}

// Operators before opset 7 are opaque. A node's types are known only once those before it are
// converted, so this goes first to last, and cannot stop halfway.
void Converter::LeaveEarlyOpsets(Graph& graph) {
  const bool was_counted = std::exchange(is_counted_, false);
  const std::optional<int64_t> left = std::exchange(allowance_, std::nullopt);
  const int64_t rewrites = rewrites_;
  const int64_t early = graph.opset("");
  for (Node& node : graph.Walk()) {
    const Savepoint start(graph.module());
    const size_t blocked = blockers_.size();
    CarryOrBlock(node, kOldestOpset);
    if (blockers_.size() > blocked) continue;
    SetVersion(graph, kOldestOpset);
    if (!node.is_erased() && node.num_blocks() == 0) Restamp(node);
    for (Node* made : NodesMadeSince(start)) InferTypes(*made);
  }
  if (blockers_.empty()) {
    RestampAll(graph, kOldestOpset);
    InferTypes(graph);
  } else {
    SetVersion(graph, early);
  }
  is_counted_ = was_counted;
  allowance_ = left;
  rewrites_ = rewrites;
}

// Returns the nodes last to first.
std::vector<Node*> Converter::Survey(Graph& graph) {
  std::vector<Node*> nodes = graph.Walk().ToVector();
  bool is_stale = false;
  for (Node* node : nodes) {
    if (is_stale) InferTypes(*node);
    const std::optional<Type> known = TypeOfOpaque(*node);
    if (const auto both = known ? Meet(node->output().type(), *known) : std::nullopt) {
      node->output().SetType(*both);
      is_stale = true;
    }
  }
  knowledge_.Survey(graph);
  // After an unknown operator, element types show only where its results meet known ones.
  for (size_t i = 0; i < graph.num_results(); ++i) {
    Value& result = graph.result(i);
    const std::optional<Type> both =
        Meet(result.type(), graph.output_ports()[i].type.WithoutShape());
    if (both && *both != result.type()) result.SetType(*both);
  }
  for (int sweep = 0; sweep < 3; ++sweep) {
    std::ranges::reverse(nodes);
    for (Node* node : nodes) history_.ShareElementTypes(*node);
  }
  return nodes;
}

// Unused nodes stay, unless one of them would block.
void Converter::CarryOrErase(std::span<Node* const> unused) {
  if (unused.empty()) return;
  Savepoint start(unused.front()->module());
  const size_t blocked = blockers_.size();
  const size_t remarked = caveats_.size();
  for (Node* node : unused) CarryOrBlock(*node, target_);
  if (blockers_.size() == blocked) return;
  start.Rollback();
  blockers_.resize(blocked);
  caveats_.resize(remarked);
  for (Node* node : unused) node->Erase();
}

void Converter::CarryOrBlock(Node& node, int64_t to) {
  if (node.is_erased()) return;
  Savepoint start(node.module());
  carried_ = node.name();
  caveat_.clear();
  try {
    Carry(node, to, 0);
  } catch (const Refusal& refusal) {
    start.Rollback();
    if (!ReplaceByConstants(node, knowledge_))
      blockers_.push_back(FindingAbout(node, refusal.what()));
    return;
  }
  if (caveat_.empty()) return;
  caveats_.push_back({.op = Printable(node.name().name()),
                      .reason = caveat_,
                      .place = {.location = ToString(node.location())}});
}

void Converter::Carry(Node& node, int64_t to, int depth) {
  if (node.is_erased() || !IsInDefaultDomain(node) || allowance_ == 0) return;
  if (depth > kDeepestChain) throw IrError("the rules of conversion do not settle");
  const OpName& op = node.name();
  const int64_t from = VersionOf(node);
  if (!history_.Has(op, from)) return CarryStranger(node, to, depth);
  const bool is_up = from < to;
  for (const auto& [opset, step] : history_.Between(op, from, to)) {
    const int64_t side = is_up ? opset : opset - 1;
    const std::string_view rule = step == nullptr ? "" : is_up ? step->up : step->down;
    if (!rule.empty() && Apply(rule, node, opset, to, depth)) return;
    if (!history_.Has(op, side)) Refuse(op.name(), " came with opset ", opset);
    if (step == nullptr) Refuse("Tenon does not know how ", op.name(), " changed in opset ", opset);
    if (const Value* misfit = history_.FindMisfit(node, side)) {
      const Type type = misfit->type();
      if (Apply(kWiderTypesRule, node, opset, to, depth)) return;
      RefuseType(op, type, side);
    }
    // A function's operands are checked at its calls, and those of a part by its whole.
    if (!is_up && node.graph().is_main() && op == carried_ && history_.MayMisfit(node, side)) {
      Refuse("the element type of an operand is unknown, and ", op.name(), " takes fewer at opset ",
             side, "; declare it in the model's value_info");
    }
  }
}

// An operator of a runtime or a user, in the default domain.
void Converter::CarryStranger(Node& node, int64_t to, int depth) {
  const OpName& op = node.name();
  if (VersionOf(node) < kOpsetWithoutExperiments && to >= kOpsetWithoutExperiments &&
      node.callee() == nullptr) {
    const Step* step = FindStep(op, kOpsetWithoutExperiments);
    if (step != nullptr && !history_.Has(op, to) && Apply(step->up, node, step->opset, to, depth)) {
      return;
    }
  }
  if (history_.Has(op, to) &&
      (node.callee() != nullptr || std::ranges::count(kForerunners, op) == 0)) {
    Refuse("it is no standard operator at opset ", VersionOf(node),
           ", and would become the one of that name");
  }
}

// False if the rule leaves the node as it is.
bool Converter::Apply(std::string_view name, Node& node, int64_t step, int64_t to, int depth) {
  if (node.has_attribute_reference()) Refuse("it takes an attribute from its function");
  const bool is_up = VersionOf(node) < to;
  const bool is_nested = node.block().owner() != nullptr;
  SetVersion(node.graph(), is_up ? step : step - 1);
  Savepoint start(node.module());
  errand_.step = step;
  errand_.is_up = is_up;
  errand_.caveat.clear();
  const auto fires = [&](const Rule* rule) { return Fire(*rule, node); };
  if (std::ranges::none_of(rules_[name], fires)) return false;
  if (!Spend(name)) Refuse("it needs the rule '", name, "', which is skipped");
  if (!errand_.caveat.empty()) caveat_ = errand_.caveat;
  if (const std::vector<Violation> faults = VerifyChanges(start); !faults.empty()) {
    // In a block that never runs, sizes need not fit, and a right rule can lay that bare.
    if (!is_nested || faults[0].invariant != "shape") throw Halt{Outcome::kBroken};
    Refuse("it fails if it runs: ", faults[0].message);
  }

  for (Node* part : NodesMadeSince(start) | std::views::reverse) {
    const OpName& op = part->name();
    try {
      Carry(*part, to, depth + 1);
    } catch (const PartRefusal&) {
      throw;
    } catch (const Refusal& refusal) {
      if (op == node.name()) throw;
      throw PartRefusal(absl::StrCat("its parts include ", op.name(), ", and ", refusal.what()));
    }
  }
  return true;
}

bool Converter::Fire(const Rule& rule, Node& node) {
  const uint32_t first_new_value = node.module().value_id_limit();
  return ApplyRule(rule, node, knowledge_.facts(), pass_, [&](const Replacement& replacement) {
    if (replacement.in_place()) {
      throw IrError("a rule of conversion must make new nodes", rule.where);
    }
    Substitute(node, {replacement.values().begin(), replacement.values().end()}, first_new_value);
  });
}

// False if the user has skipped the rule.
bool Converter::Spend(std::string_view rule) {
  // No rule has the empty name, so only the limit forbids that one.
  const bool is_within_limit = pass_.MayRewrite("");
  if (is_within_limit && !pass_.MayRewrite(rule)) return false;
  if (is_counted_) {
    if (!is_within_limit) throw Halt{Outcome::kStopped};
    pass_.DidRewrite(rule);
  }
  if (allowance_) --*allowance_;
  ++rewrites_;
  return true;
}

void Converter::Finish(Module& module) {
  const RuleScope scope(module, kSameMeaningRule);
  Spend(kSameMeaningRule);
  const Savepoint start(module);
  for (Graph* graph : module.graphs()) RestampAll(*graph, target_);
  for (Graph* graph : module.graphs()) InferTypes(*graph);
  for (const Value* result : module.main().results()) {
    if (target_ >= kOpsetWithSequences || result->producer() != nullptr ||
        result->type().kind() != TypeKind::kList)
      continue;
    blockers_.push_back({"Identity", absl::StrCat("no operator there can copy the sequence ",
                                                  ToString(*result), " to an output")});
  }
  // An input that is an output of another name is written with an Identity, as is a second output.
  const Graph& main = module.main();
  absl::flat_hash_set<const Value*> returned;
  for (size_t i = 0; i < main.num_results(); ++i) {
    const Value& result = main.result(i);
    const bool is_again = !returned.insert(&result).second;
    const bool is_copied =
        result.producer() != nullptr
            ? is_again
            : main.output_ports()[i].name != main.input_ports()[result.index()].name;
    if (!is_copied || !result.type().is_tensor() ||
        history_.Takes(kIdentity, target_, 0, result.type())) {
      continue;
    }
    blockers_.push_back({"Identity", absl::StrCat("no operator there can copy ",
                                                  ToString(result.type()), " to an output")});
  }
  // The table is about meanings. Arities and the like are the schemas' to check.
  for (const Violation& violation : VerifyChanges(start)) {
    blockers_.push_back(FindingAbout(*violation.node, violation.message));
  }
}

}  // namespace tenon::onnx::opsets
