#include "lib/debug/explore/disagreement.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "lib/core/support/status_macros.h"
#include "lib/debug/observe.h"
#include "tenon/ir/clone.h"
#include "tenon/onnx/op_names.h"

namespace tenon::debug::explore {
namespace {

// Whether its results, and those of all that it holds, depend on the elements of an input.
class InputReaders {
 public:
  explicit InputReaders(const Graph& graph) {
    for (const Value& input : graph.arguments()) varying_.insert(&input);
    Add(graph);
  }
  bool Has(const Node& node) const { return readers_.contains(&node); }

 private:
  bool Add(const Block& block) {
    bool all_read = true;
    for (const Node& node : block.nodes()) {
      if (node.def().role == Role::kConstant) continue;
      const auto varies = [&](const Value* value) { return varying_.contains(value); };
      bool reads = !node.Is(onnx::kShape) && !node.Is(onnx::kSize) &&
                   std::ranges::any_of(ValuesRead(node), varies);
      for (const Value& output : node.outputs()) {
        if (reads) varying_.insert(&output);
      }
      for (const Block& child : node.children()) reads &= Add(child);
      if (reads) readers_.insert(&node);
      all_read &= reads;
    }
    return all_read;
  }

  absl::flat_hash_set<const Value*> varying_;
  absl::flat_hash_set<const Node*> readers_;
};

// Those in its blocks too.
bool HasOperatorsOf(const Graph& graph, const Node& node) {
  for (const Block& child : node.children()) {
    for (const Node& inner : child.nodes()) {
      if (inner.def().role != Role::kConstant && !HasOperatorsOf(graph, inner)) return false;
    }
  }
  return !graph.Walk(node.name()).ToVector().empty();
}

std::optional<Disagreement> FindDisputedNode(const Module& module, const Graph& original,
                                             Executor& executor, const Values& inputs) {
  const std::unique_ptr<Module> probed = Clone(module);
  const Graph& graph = probed->main();
  absl::StatusOr<Values> theirs = Probe(*probed, executor, inputs);
  absl::StatusOr<Values> ours = Probe(*probed, *MakeFoldingExecutor(kKernelAllowance), inputs);
  if (!theirs.ok() || !ours.ok()) return std::nullopt;
  const auto difference = [&](const Value& value, const std::optional<Tolerance>& tolerance) {
    return DescribeOutput((*ours)[ProbeName(value)], (*theirs)[ProbeName(value)], tolerance);
  };
  const InputReaders readers(graph);
  for (const Node& node : graph.nodes()) {
    const std::vector<Value*> operands = ValuesRead(node);
    if (!readers.Has(node) || !HasOperatorsOf(original, node) ||
        !std::ranges::all_of(operands,
                             [&](const Value* v) { return difference(*v, {}).empty(); })) {
      continue;
    }
    for (const Value& output : node.outputs()) {
      const std::string text = output.has_uses() ? difference(output, Tolerance()) : "";
      if (text.empty()) continue;
      std::vector<std::string> shown;
      shown.reserve(operands.size());
      for (const Value* operand : operands) shown.push_back(ToString((*ours)[ProbeName(*operand)]));
      return Disagreement{
          absl::StrCat("the executor's ", ToString(node.name()), " contradicts Tenon's kernel"),
          absl::StrCat(text.substr(0, text.find('\n')), ", for ", absl::StrJoin(shown, " and "))};
    }
  }
  return std::nullopt;
}

}  // namespace

std::string ProbeName(const Value& value) { return absl::StrCat("tenon.probe.", value.id()); }

absl::StatusOr<Values> Probe(Module& module, Executor& executor, const Values& inputs) {
  Graph& graph = module.main();
  for (const Node& node : graph.nodes()) {
    for (Value& output : node.outputs()) {
      const std::string name = ProbeName(output);
      if (output.has_uses() && std::ranges::count(graph.output_ports(), name, &Port::name) == 0) {
        graph.AddOutput(name, output);
      }
    }
  }
  TENON_ASSIGN_OR_RETURN(Values values, LoadAndRun(executor, module, inputs));
  for (const Value& input : graph.arguments()) {
    values[ProbeName(input)] = inputs.at(graph.input_ports()[input.index()].name);
  }
  return values;
}

std::optional<Disagreement> FindDisagreement(const Rewritten& graphs, Executor& executor,
                                             const Values& inputs) {
  if (KernelsAgree(graphs, inputs, graphs.tolerance) != true) return std::nullopt;
  const Graph& original = graphs.before.main();
  std::optional<Disagreement> found = FindDisputedNode(graphs.before, original, executor, inputs);
  return found ? found : FindDisputedNode(graphs.after, original, executor, inputs);
}

}  // namespace tenon::debug::explore
