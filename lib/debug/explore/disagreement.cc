#include "lib/debug/explore/disagreement.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>

#include "lib/core/rewrite/interpreter.h"
#include "lib/core/support/status_macros.h"
#include "lib/debug/observe.h"
#include "tenon/eval/folding.h"
#include "tenon/ir/clone.h"
#include "tenon/onnx/op_names.h"

namespace tenon::debug::explore {
namespace {

std::string ProbeName(const Value& value) { return absl::StrCat("tenon.probe.", value.id()); }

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

std::unique_ptr<Module> WithProbes(const Module& module) {
  std::unique_ptr<Module> probed = Clone(module);
  for (const Node& node : probed->main().nodes()) {
    for (Value& output : node.outputs()) {
      if (output.has_uses()) probed->main().AddOutput(ProbeName(output), output);
    }
  }
  return probed;
}

// Every value of the main graph that is used, by its ProbeName.
absl::StatusOr<Values> Probe(const Module& probed, Executor& executor, const Values& inputs) {
  TENON_ASSIGN_OR_RETURN(Values values, LoadAndRun(executor, probed, inputs));
  for (const Value& input : probed.main().arguments()) {
    values[ProbeName(input)] = inputs.at(probed.main().input_ports()[input.index()].name);
  }
  return values;
}

std::optional<Disagreement> FindDisputedNode(const Module& module, const Graph& original,
                                             Executor& executor, const Values& inputs) {
  const std::unique_ptr<Module> probed = WithProbes(module);
  const Graph& graph = probed->main();
  absl::StatusOr<Values> theirs = Probe(*probed, executor, inputs);
  absl::StatusOr<Values> ours = Probe(*probed, *MakeKernelExecutor({}), inputs);
  if (!theirs.ok() || !ours.ok()) return std::nullopt;
  const auto difference = [&](const Value& value, const std::optional<Tolerance>& tolerance) {
    return DescribeOutput((*ours)[ProbeName(value)], (*theirs)[ProbeName(value)], tolerance);
  };
  const InputReaders readers(graph);
  for (const Node& node : graph.nodes()) {
    const std::vector<Value*> operands = ValuesRead(node);
    if (!readers.Has(node) || original.Walk(node.name()).ToVector().empty() ||
        !std::ranges::all_of(operands,
                             [&](const Value* v) { return difference(*v, {}).empty(); })) {
      continue;
    }
    for (const Value& output : node.outputs()) {
      const std::string text = output.has_uses() ? difference(output, Tolerance()) : "";
      if (text.empty()) continue;
      std::vector<std::string> shown;
      for (const Value* operand : operands) shown.push_back(ToString((*ours)[ProbeName(*operand)]));
      return Disagreement{
          absl::StrCat("the executor's ", ToString(node.name()), " contradicts Tenon's kernel"),
          absl::StrCat(text.substr(0, text.find('\n')), ", for ", absl::StrJoin(shown, " and "))};
    }
  }
  return std::nullopt;
}

// Empty if the node has one right result, or nothing is known of that.
std::string WhyOpen(const Node& node, std::span<const Attribute> operands) {
  const auto any = [&](const auto& test) {
    return std::ranges::any_of(operands, [&](const Attribute& operand) {
      return operand.kind() == AttributeKind::kTensor && test(operand.AsTensor());
    });
  };
  const auto is_empty = [](const Tensor& tensor) { return tensor.size() == 0; };
  const auto is_endless = [](const Tensor& tensor) {
    return IsFloat(tensor.element_type()) &&
           !std::ranges::all_of(tensor.ToDoubles(), [](double v) { return std::isfinite(v); });
  };
  // No kernel speaks for these.
  if ((node.Is(onnx::kQuantizeLinear) || node.Is(onnx::kDynamicQuantizeLinear)) &&
      any(is_endless)) {
    return "infinity or NaN is converted to an integer";
  }
  const auto is_zero = [](const Tensor& tensor) {
    return std::ranges::all_of(tensor.ToDoubles(), [](double v) { return v == 0; });
  };
  if (node.Is(onnx::kDynamicQuantizeLinear) && any(is_zero)) return "it divides by a scale of 0";
  if (node.Is(onnx::kAttention) && any(is_endless)) {
    return "runtimes differ on how infinities and NaN spread";
  }
  if (node.Is(onnx::kScan) && any(is_empty)) return "runtimes differ on scanning an empty tensor";
  if (!node.def().fold) return "";
  Folding folding(operands, node.num_outputs(), {INT64_MAX, INT64_MAX});
  node.def().fold(node, folding);
  const bool is_open = folding.outcome() == Folding::Outcome::kUndefined ||
                       folding.reason().starts_with("runtimes differ") ||
                       folding.reason().ends_with("do not fit the operator");
  return is_open ? folding.reason() : "";
}

}  // namespace

std::optional<Disagreement> FindDisagreement(const Rewritten& graphs, Executor& executor,
                                             const Values& inputs) {
  if (KernelsAgree(graphs, inputs, graphs.tolerance) != true) return std::nullopt;
  const Graph& original = graphs.before.main();
  std::optional<Disagreement> found = FindDisputedNode(graphs.before, original, executor, inputs);
  return found ? found : FindDisputedNode(graphs.after, original, executor, inputs);
}

std::optional<Disagreement> FindOpenResult(const Module& module, Executor& executor,
                                           const Values& inputs) {
  const std::unique_ptr<Module> probed = WithProbes(module);
  absl::StatusOr<Values> values = Probe(*probed, executor, inputs);
  if (!values.ok()) return std::nullopt;
  for (const Node& node : probed->main().nodes()) {
    if (node.def().role == Role::kConstant) continue;
    Interpreter interpreter;
    std::vector<std::string> shown;
    for (const Value* value : ValuesRead(node)) {
      interpreter.Bind(*value, (*values)[ProbeName(*value)]);
      shown.push_back(ToString((*values)[ProbeName(*value)]));
    }
    std::string why;
    interpreter.Run(node, [&](std::span<const Attribute> operands) {
      why = WhyOpen(node, operands);
      return std::optional<std::vector<Attribute>>();
    });
    if (why.empty()) continue;
    return Disagreement{absl::StrCat(ToString(node.name()), " has no one right result: ", why),
                        absl::StrCat("for ", absl::StrJoin(shown, " and "))};
  }
  return std::nullopt;
}

}  // namespace tenon::debug::explore
