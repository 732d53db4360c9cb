#include "lib/core/rewrite/folder.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/analysis/shape_facts.h"
#include "lib/core/ir/editor.h"
#include "lib/core/pass/pass_run.h"
#include "lib/core/rewrite/fold_region.h"
#include "lib/core/rewrite/interpreter.h"
#include "lib/core/rewrite/rewrite_checks.h"
#include "lib/core/support/access.h"
#include "tenon/ir/control_flow.h"
#include "tenon/verify/verifier.h"

namespace tenon {

using detail::Editor;

namespace {

constexpr int64_t kSmallestByteBudget = 48 << 10;
constexpr int64_t kByteBudgetDivisor = 25;
// About what the node itself took in a file, so a result this small costs nothing.
constexpr int64_t kFreeBytes = 64;
// What a group of folds may compute on the way, besides a few copies of what its first node reads.
constexpr int64_t kScratchBytes = 64 << 20;
constexpr int64_t kScratchCopies = 4;

int64_t ConstantBytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const Node& node : graph.Walk()) {
    if (node.def().role == Role::kConstant) bytes += BytesOf(node.FindAttribute("value"));
  }
  return bytes;
}

[[gnu::always_inline]] inline bool HasConstantInputs(const Node& node) {
  return Editor::AllInputs(node, [](size_t, const Value* input) {
    return input == nullptr || input->constant() != nullptr;
  });
}

// Such a constant stands for more than its elements, and a copy made of it would not.
bool ReadsConstantWithEffects(const Node& node) {
  return std::ranges::any_of(node.inputs(), [](const Value* input) {
    return input != nullptr && input->constant() != nullptr &&
           input->producer()->effects() != Effects::kNone;
  });
}

// Of the operands that nothing else reads.
int64_t BytesFreedBy(const Node& node) {
  int64_t bytes = 0;
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const Value* input = node.input_slot(i);
    if (input == nullptr || input->uses().begin()->index() != i) continue;  // counts a repeat once
    if (input->has_one_use() || std::ranges::all_of(input->uses(), [&node](const Use& use) {
          return &use.user() == &node;
        })) {
      bytes += BytesOf(input->constant());
    }
  }
  return bytes;
}

// Nothing unless each element is a number that the element type can hold.
Attribute ConstantOf(Type type, const Contents& contents) {
  if (!std::ranges::all_of(contents, &Dim::is_number)) return {};
  const std::optional<Shape> shape = type.static_shape();
  if (!shape || !(IsInteger(type.element_type()) || type.element_type() == ElementType::kBool))
    return {};
  std::vector<int64_t> numbers(contents.size());
  std::ranges::transform(contents, numbers.begin(), [](Dim size) { return size.number(); });
  Tensor tensor = Tensor::FromInts(type.element_type(), *shape, numbers);
  return tensor.ToInts() == numbers ? Attribute(std::move(tensor)) : Attribute();
}

}  // namespace

Folder::Folder(Graph& graph, PassContext& context, const ShapeFacts& facts,
               detail::RoundingGate& rounding)
    : graph_(graph),
      context_(context),
      facts_(facts),
      rounding_(rounding),
      ledger_(context.shared<Ledger>()),
      threads_(context.threads()),
      mutable_values_(graph) {}

// Other passes add and free constants too, so each run measures anew.
void Folder::UpdateLedger() {
  if (std::exchange(is_ledger_current_, true)) return;
  if (!std::exchange(ledger_.is_open, true)) {
    int64_t total = 0;
    for (const Graph* graph : graph_.module().graphs()) {
      total += ledger_.constant_bytes[graph] = ConstantBytes(*graph);
    }
    const FoldBudget* lent = context_.host<FoldBudget>();
    const FoldBudget budget = lent != nullptr ? *lent : FoldBudget();
    constexpr int64_t kNoLimit = int64_t{1} << 60;  // leaves room to add to it
    ledger_.bytes_left = std::min(
        kNoLimit, budget.bytes.value_or(std::max(kSmallestByteBudget, total / kByteBudgetDivisor)));
    ledger_.work_left = budget.work;
    return;
  }
  const int64_t now = ConstantBytes(graph_);
  const auto [entry, is_new] = ledger_.constant_bytes.try_emplace(&graph_, now);
  ledger_.bytes_left += std::exchange(entry->second, now) - now;
}

bool Folder::TryFold(Node& node) {
  const OpDef& def = node.def();
  if (def.role == Role::kConstant) return false;
  if (def.taken_block && FoldBranch(node)) return true;
  return MayHaveResult(node) && FoldValues(node);
}

[[gnu::noinline]] bool Folder::FoldValues(Node& node) {
  return MayFold(node) && (FoldContents(node) || Evaluate(node));
}

// The quick test that most nodes fail.
bool Folder::MayHaveResult(const Node& node) const {
  if (HasConstantInputs(node)) return true;
  if (!blocked_regions_.empty() && blocked_regions_.contains(node.id())) return true;
  const auto& contents = detail::Access::state(facts_).contents;
  return !contents.empty() && std::ranges::any_of(node.outputs(), [&](const Value& output) {
    return contents.contains(output.id());
  });
}

bool Folder::MayFold(const Node& node) const {
  return node.has_uses() && node.effects() == Effects::kNone && !mutable_values_.Touches(node) &&
         !(node.def().ignores_encodings && TouchesEncoding(node));
}

[[gnu::noinline]] bool Folder::FoldBranch(Node& node) {
  const std::optional<size_t> taken = node.def().taken_block(node);
  const std::optional<ControlFlow> flow = ControlFlow::Of(node);
  if (!taken || !flow || flow->is_loop() || !context_.MayRewrite(detail::kFoldBranchRule))
    return false;
  std::vector<Value*> arguments(flow->signature().leading_arguments);
  for (size_t i = 0; i < flow->num_passed(); ++i) {
    arguments.push_back(node.input_slot(*flow->passed(i).input));
  }
  const Caller at = Caller::current();
  const RuleScope scope(graph_.module(), detail::kFoldBranchRule, at);
  Savepoint rewrite(graph_.module());
  const std::vector<Value*> results = SpliceBlock(node, *taken, arguments, at);
  node.ReplaceWith(std::span(results).subspan(flow->signature().leading_results), at);
  EraseLeftovers(rewrite, at);
  if (ExposedContradiction(rewrite)) {
    rewrite.Rollback();
    return Decline(node, "a user cannot take the result");
  }
  context_.DidRewrite(detail::kFoldBranchRule);
  return true;
}

bool Folder::FoldContents(Node& node) {
  const auto& contents = detail::Access::state(facts_).contents;
  if (contents.empty()) return false;
  std::vector<Attribute> results;
  for (const Value& output : node.outputs()) {
    const auto found = contents.find(output.id());
    if (found == contents.end() || !output.has_uses()) continue;
    if (Attribute constant = ConstantOf(output.type(), found->second); !constant.is_null()) {
      results.resize(node.num_outputs());
      results[output.index()] = std::move(constant);
    }
  }
  if (results.empty()) return false;
  const std::string_view rule =
      HasConstantInputs(node) ? detail::kFoldRule : detail::kFoldContentsRule;
  return context_.MayRewrite(rule) && Replace(node, results, rule);
}

bool Folder::Evaluate(Node& node) {
  if (!node.def().fold) return false;
  const std::optional<Interpreter::Inputs> inputs = Interpreter().Read(node.inputs());
  if (!inputs) {
    // Its other operands may have become constant since it stood in a region's way.
    const auto blocked = blocked_regions_.find(node.id());
    return blocked != blocked_regions_.end() && !blocked->second->is_erased() &&
           HasConstantInputs(*blocked->second) && EvaluateRegion(*blocked->second);
  }
  if (!context_.MayRewrite(detail::kFoldRule)) return false;
  UpdateLedger();
  const int64_t freed = BytesFreedBy(node);
  const Results results = Compute(node, *inputs, std::max<int64_t>(ledger_.bytes_left, 0) + freed);
  if (results.is_over_budget) return EvaluateRegion(node);
  return !results.values.empty() && Commit(node, results, freed);
}

bool Folder::EvaluateRegion(Node& first) {
  if (failed_regions_.contains(first.id())) return false;
  const int64_t room = std::max<int64_t>(ledger_.bytes_left, 0) + kFreeBytes;
  int64_t scratch = kScratchBytes;
  for (const Value* input : first.inputs()) {
    if (input != nullptr) scratch += kScratchCopies * BytesOf(input->constant());
  }
  const FoldRegion region = FindFoldRegion(first, room, scratch, [this](const Node& node) {
    return !node.is_boundary() && node.def().fold && node.num_blocks() == 0 &&
           !node.has_attribute_reference() && MayFold(node);
  });
  for (const Node* node : region.blocked) blocked_regions_[node->id()] = &first;

  Interpreter interpreter;
  std::vector<Results> all;
  for (const Node* node : region.nodes) {
    const auto compute = [&](std::span<const Attribute> inputs) {
      all.push_back(Compute(*node, inputs, room + scratch + BytesFreedBy(*node)));
      return all.back().values.empty() ? std::nullopt : std::optional(all.back().values);
    };
    if (!interpreter.Run(*node, compute)) {
      for (const Node* member : region.nodes) failed_regions_.insert(member->id());
      return false;
    }
  }
  for (size_t i = 0; i < all.size() && context_.MayRewrite(detail::kFoldRule); ++i) {
    if (!Commit(*region.nodes[i], all[i], BytesFreedBy(*region.nodes[i]))) break;
  }
  return first.is_erased();
}

Folder::Results Folder::Compute(const Node& node, std::span<const Attribute> inputs, int64_t room) {
  if (ReadsConstantWithEffects(node)) {
    Decline(node, "an operand must stay as it is");
    return {};
  }
  room += kFreeBytes;
  Folding folding(inputs, node.num_outputs(),
                  {.bytes = room, .work = ledger_.work_left, .threads = threads_});
  Account(detail::kFoldRule).known.Run(Editor::State(graph_.module()), [&] {
    node.def().fold(node, folding);
    return true;
  });
  ledger_.work_left = folding.allowance().work;
  if (folding.outcome() == Folding::Outcome::kUndefined) {
    warnings_.emplace_back(
        &node,
        Describe({.invariant = "undefined-result", .message = folding.reason(), .node = &node},
                 ToString(node.name()) + " is not folded: its result is undefined"));
  }
  if (folding.outcome() != Folding::Outcome::kFolded) {
    Decline(node, folding.reason());
    return {.is_over_budget = folding.outcome() == Folding::Outcome::kOverBudget};
  }

  if (!rounding_.Allows(node, folding.deviation())) {
    Decline(node, "a runtime may round it otherwise, and that could matter");
    return {};
  }

  int64_t bytes = 0;
  for (const Value& output : node.outputs()) {
    if (!output.has_uses()) continue;
    const Attribute& result = folding.outputs()[output.index()];
    if (result.is_null()) {
      Decline(node, "the kernel does not compute an output that is used");
      return {};
    }
    bytes += BytesOf(&result);
  }
  // A kernel that shares its operand's data has spent nothing, but a file would hold it twice.
  if (bytes > room) {
    Decline(node, "the result is over the byte budget");
    return {.is_over_budget = true};
  }
  return {.values = folding.TakeOutputs(), .bytes = bytes};
}

bool Folder::Commit(Node& node, const Results& results, int64_t freed) {
  if (!Replace(node, results.values, detail::kFoldRule)) return false;
  ledger_.bytes_left -= results.bytes - freed;
  if (results.bytes != freed) ledger_.constant_bytes[&graph_] += results.bytes - freed;
  return true;
}

Folder::RuleAccount& Folder::Account(std::string_view rule) {
  std::optional<RuleAccount>& account = rule == detail::kFoldRule ? of_values_ : of_contents_;
  if (!account) account.emplace(RuleAccount{{graph_.module(), rule, Caller::current()}});
  return *account;
}

bool Folder::Replace(Node& node, std::span<const Attribute> results, std::string_view rule) {
  RuleAccount& account = Account(rule);
  if (!account.known.Run(Editor::State(graph_.module()),
                         [&] { return PutConstants(node, results); })) {
    return false;
  }
  detail::Access::run(context_).CountRewrite(rule, account.statistics);
  return true;
}

bool Folder::PutConstants(Node& node, std::span<const Attribute> results) {
  const Caller at = Caller::current();
  Savepoint rewrite(graph_.module());
  Context& context = graph_.context();
  const OpName& constant_op = node.def().constant_op.empty()
                                  ? context.registry().constant_operator()
                                  : node.def().constant_op;
  if (constant_op.empty()) return Decline(node, "no operator is registered to hold constants");
  Builder builder = Builder::Before(node);
  for (Value& output : node.outputs()) {
    const Attribute& result = results[output.index()];
    if (result.is_null() || !output.has_uses()) continue;
    const std::optional<Type> type = Meet(context.TypeOf(result), output.type());
    if (!type) {
      rewrite.Rollback();
      return Decline(node, "the result contradicts the type of the output");
    }
    Value& constant = builder.Create(constant_op, {}, {{"value", result}}, *type, at).output();
    if (!output.name().empty()) constant.SetName(output.name(), at);
    Editor::RedirectUses(output, constant, nullptr, at);
    Editor::PassOnAnnotations(output, constant, &AnnotationPolicy::follows_folding, at);
  }
  EraseLeftovers(rewrite, at);
  if (const std::optional<Violation> exposed = ExposedContradiction(rewrite)) {
    Diagnostic warning =
        Describe(*exposed, absl::StrCat(ToString(node.name()),
                                        " is not folded: ", ToString(exposed->node->name()),
                                        " cannot run with its result"));
    warning.code = "contradiction";
    warnings_.emplace_back(exposed->node, std::move(warning));
    rewrite.Rollback();
    return Decline(node, "a user cannot take the result");
  }
  return true;
}

bool Folder::Decline(const Node& node, std::string_view reason) {
  declines_.emplace_back(&node, reason);
  return false;
}

void Folder::Finish() {
  for (const auto& [node, reason] : declines_) {
    if (node->is_erased() || !ledger_.counted_declines.insert(node->id()).second) continue;
    context_.Count(absl::StrCat("declined to fold ", ToString(node->name()), ": ", reason));
  }
  for (auto& [node, warning] : warnings_) {
    warning.severity = Severity::kWarning;
    if (!node->is_erased()) context_.Report(std::move(warning));
  }
}

}  // namespace tenon
