// Replaces calls by the bodies of their functions, outermost first, and erases the functions that
// are then unused. A call that cannot be inlined stays, with a warning; one that no runtime
// could run makes the model invalid.

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "passes/generic/dce.h"
#include "passes/generic/generic_passes.h"
#include "passes/generic/node_queries.h"
#include "tenon/core.h"
#include "tenon/passes/surgery.h"
#include "tenon/support/limits.h"
#include "tenon/text/text.h"
#include "tenon/verify/misfits.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

constexpr int64_t kHuge = int64_t{1} << 61;

// What a graph would be with every call inlined.
struct Expansion {
  int64_t own_nodes = 0;
  int64_t added_nodes = 0;
  int64_t depth = 0;
};

// A few functions that each call the next twice make more nodes than memory holds, so they are
// counted first.
class ExpansionSizes {
 public:
  explicit ExpansionSizes(const Graph& main) {
    for (const Graph* graph : CalleesFirst(main)) {
      Expansion expansion;
      Add(*graph, 0, expansion);
      sizes_[graph] = expansion;
    }
  }

  const Expansion& Of(const Graph& graph) const { return sizes_.at(&graph); }

 private:
  void Add(const Block& block, int64_t depth, Expansion& total) const {
    total.depth = std::max(total.depth, depth);
    for (const Node& node : block.nodes()) {
      ++total.own_nodes;
      for (const Block& child : node.children()) Add(child, depth + 1, total);
      if (const Graph* callee = node.callee()) {
        const Expansion& inner = sizes_.at(callee);
        total.added_nodes =
            std::min(kHuge, total.added_nodes + inner.own_nodes + inner.added_nodes);
        total.depth = std::max(total.depth, depth + inner.depth);
      }
    }
  }

  absl::flat_hash_map<const Graph*, Expansion> sizes_;
};

bool DifferBeyondShape(Type a, Type b) { return !Agree(a.WithoutShape(), b.WithoutShape()); }

// Whether what inlining exposed is the model's fault in every run. Sizes need not fit in a block
// that never runs, and runtimes forgive a declared shape that is wrong.
bool IsCertain(const Violation& violation) {
  const std::string& name = violation.invariant;
  const Block& block = violation.node->block();
  const Graph& graph = block.graph();
  const bool always_runs = block.owner() == nullptr && graph.is_main();
  if (name == "shape") return always_runs;
  if (name == "block-type") {
    return violation.values.size() == 2 &&
           DifferBeyondShape(violation.values[0]->type(), violation.values[1]->type());
  }
  if (name == "declared-type" && always_runs && violation.node->is_boundary()) {
    for (size_t i = 0; i < graph.num_results(); ++i) {
      if (DifferBeyondShape(graph.output_ports()[i].type, graph.result(i).type())) return true;
    }
  }
  return name == "arity" || name == "missing-operand" || name == "attribute" ||
         name == "operand-type" || name == "call-signature";
}

// One that keeps the call apart even from an equal call, and that nothing would take over.
const NamedAttribute* DistinguishingAnnotation(const Node& call) {
  const Registry& registry = call.module().context().registry();
  for (const NamedAttribute& note : call.annotations()) {
    const AnnotationPolicy policy = registry.annotation_policy(note.name);
    if (policy.on_merge == AnnotationPolicy::OnMerge::kRefuse && !policy.follows_replacement) {
      return &note;
    }
  }
  return nullptr;
}

class Inliner {
 public:
  explicit Inliner(PassContext& context)
      : context_(context),
        budget_(context.option("max-nodes").AsInt()),
        sizes_(context.module().main()) {}

  absl::Status Run(Graph& graph) {
    const Expansion& expansion = sizes_.Of(graph);
    if (expansion.added_nodes > budget_) {
      return context_.Refuse(
          absl::StrCat("inlining would add ", expansion.added_nodes == kHuge ? "over " : "",
                       expansion.added_nodes, " nodes, and the option max-nodes allows ", budget_));
    }
    if (std::cmp_greater(expansion.depth, kMaxNestingDepth)) {
      return context_.Refuse(absl::StrCat("inlining would nest blocks ", expansion.depth,
                                          " deep, and the limit is ", kMaxNestingDepth));
    }
    budget_ -= expansion.added_nodes;

    // An untyped body is first checked against its operands here. Calls seldom fail that, so each
    // is checked on its own only once the whole has failed.
    Savepoint start(graph.module());
    InlineAll(graph, false);
    if (!VerifyChanges(start).empty()) {
      start.Rollback();
      InlineAll(graph, true);
    }
    if (invalid_) {
      context_.Report(*invalid_);
      return context_.Refuse("a call does not fit its function, so nothing is inlined");
    }
    for (const Diagnostic& correction : corrections_) context_.Report(correction);
    for (const auto& [call, why] : kept_) {
      context_.Warn(*call, "call-kept",
                    absl::StrCat(ToString(call->name()), " is not inlined: ", why));
    }
    if (inlined_ != 0) context_.Count("calls inlined", inlined_);
    return absl::OkStatus();
  }

 private:
  void InlineAll(Graph& graph, bool check_each) {
    kept_.clear();
    inlined_ = 0;
    corrections_.clear();
    std::vector<Node*> stack;
    PushCalls(graph.nodes().ToVector(), stack);
    while (!stack.empty()) {
      Node& call = *stack.back();
      stack.pop_back();
      if (const NamedAttribute* note = DistinguishingAnnotation(call)) {
        kept_.emplace_back(&call, absl::StrCat("its annotation '", note->name, "' would be lost"));
        continue;
      }
      Savepoint before(graph.module());
      const absl::StatusOr<std::vector<Node*>> body = InlineCall(call);
      std::string why(body.status().message());
      const std::vector<Violation> wrong_outputs =
          body.ok() && check_each ? CorrectOutputShapes(graph) : std::vector<Violation>();
      if (body.ok() && check_each) {
        const std::vector<Violation> violations = VerifyChanges(before);
        if (const auto fault = std::ranges::find_if(violations, IsCertain);
            fault != violations.end()) {
          invalid_ = Describe(*fault);
          before.Rollback();
          invalid_->notes.push_back("this follows from the call " + Print(call));
          return;
        }
        if (!violations.empty()) why = "its body does not fit this call: " + violations[0].message;
      }
      if (why.empty()) {
        ++inlined_;
        for (const Violation& wrong : wrong_outputs)
          corrections_.push_back(DescribeCorrection(wrong));
        PushCalls(*body, stack);
      } else {
        before.Rollback();
        kept_.emplace_back(&call, std::move(why));
      }
    }
  }

  // So that the first call is on top.
  static void PushCalls(const std::vector<Node*>& nodes, std::vector<Node*>& stack) {
    const auto old_size = std::ssize(stack);
    for (Node* outer : nodes) {
      ForEachNested(*outer, [&](Node& node) {
        if (!node.is_boundary() && node.callee() != nullptr) stack.push_back(&node);
      });
    }
    std::reverse(stack.begin() + old_size, stack.end());
  }

  PassContext& context_;
  int64_t budget_;
  ExpansionSizes sizes_;
  int64_t inlined_ = 0;
  std::optional<Diagnostic> invalid_;
  std::vector<Diagnostic> corrections_;
  std::vector<std::pair<const Node*, std::string>> kept_;
};

absl::Status InlineFunctions(Module& module, PassContext& context) {
  if (module.functions().empty()) return absl::OkStatus();
  Inliner inliner(context);
  absl::flat_hash_set<const Graph*> reached;
  std::vector<Graph*> pending = {&module.main()};
  while (!pending.empty()) {
    Graph& graph = *pending.back();
    pending.pop_back();
    if (absl::Status status = inliner.Run(graph); !status.ok()) return status;
    for (const Node& node : graph.Walk()) {
      Graph* callee = node.callee();
      if (callee != nullptr && reached.insert(callee).second) pending.push_back(callee);
    }
  }
  EraseUnusedFunctions(module);
  return absl::OkStatus();
}

}  // namespace

void RegisterInlineFunctions(Registry& registry) {
  registry.AddPass("inline-functions", "Replaces calls by their functions' bodies", InlineFunctions)
      .Option("max-nodes", 5'000'000, "Refuse a model to which inlining would add more nodes");
}

}  // namespace tenon
