// A copy of the model reduces each value to its peak, so that no large tensor leaves the executor.

#include "tenon/debug/peaks.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <ranges>

#include "lib/core/support/status_macros.h"
#include "lib/debug/expansion.h"
#include "lib/debug/observe.h"
#include "lib/debug/sampler.h"
#include "tenon/debug/values.h"
#include "tenon/ir/clone.h"
#include "tenon/onnx/ops.h"

namespace tenon::debug {
namespace {

void CollectComputedFloats(const Block& block, std::vector<Value*>& floats) {
  for (Value* value : OwnValues(block)) {
    const Type type = value->type();
    if (type.is_tensor() && type.element_type() == ElementType::kFloat32 &&
        value->constant() == nullptr) {
      floats.push_back(value);
    }
  }
  for (const Node& node : block.nodes()) {
    if (!node.Is(onnx::kIf) && !node.Is(onnx::kLoop) && !node.Is(onnx::kScan)) continue;
    for (const Block& child : node.children()) CollectComputedFloats(child, floats);
  }
}

bool HoldsCustomOperator(const Node& node) {
  for (const Block& block : node.children()) {
    for (const Node& inner : block.nodes()) {
      if (HoldsCustomOperator(inner)) return true;
    }
  }
  return IsForeign(node) && node.callee() == nullptr && !node.def().expand &&
         node.def().role != Role::kConstant;
}

class PeakProbe {
 public:
  explicit PeakProbe(const Module& module) : copy_(Clone(module)) {
    CollectComputedFloats(module.main(), originals_);
    CollectComputedFloats(copy_->main(), floats_);
  }

  // Erases custom operators and all that depends on them. Returns whether there were any.
  bool CutCustomOperators() {
    Graph& graph = copy_->main();
    std::vector<Node*> lost;
    absl::flat_hash_set<const Value*> unknown;
    const auto is_unknown = [&](const Value* value) { return unknown.contains(value); };
    for (Node& node : graph.nodes()) {
      if (!HoldsCustomOperator(node) && std::ranges::none_of(ValuesRead(node), is_unknown))
        continue;
      lost.push_back(&node);
      for (const Value& output : node.outputs()) unknown.insert(&output);
    }
    if (lost.empty()) return false;
    while (graph.num_results() > 0) graph.EraseResult(graph.num_results() - 1);
    for (Node* node : std::views::reverse(lost)) node->Erase();
    // A model needs an output.
    graph.AddOutput("tenon.output", Builder::AtEnd(graph).Constant(Tensor::Scalar(0.0F)));
    return true;
  }

  absl::StatusOr<std::vector<Values>> FindInputs(Executor& executor, const InputOptions& options) {
    TENON_ASSIGN_OR_RETURN(const auto program, executor.Load(*copy_));
    TENON_ASSIGN_OR_RETURN(Sampling sampling,
                           SampleRuns(copy_->main(), *program, options, {.only_usual = true}));
    std::vector<Values> runs;
    runs.reserve(sampling.samples.size());
    for (Sample& sample : sampling.samples) runs.push_back(std::move(sample.inputs));
    return runs;
  }

  absl::Status Measure(Executor& executor, std::span<const Values> runs, onnx::Peaks& peaks) && {
    const absl::flat_hash_map<const Value*, const Value*> subjects = AddReductions();
    return ObserveValues(
        *copy_, executor, runs, [&](const Value& value) { return subjects.contains(&value); },
        [&](const Observation& seen) {
          for (const double peak : seen.contents.AsTensor().ToDoubles()) {
            // An empty tensor shows nothing, and nor does NaN.
            if (!(peak >= 0)) continue;
            double& greatest = peaks.of_value[subjects.at(&seen.value)];
            greatest = std::max(greatest, peak);
          }
        });
  }

 private:
  // Gives the original value for each peak.
  absl::flat_hash_map<const Value*, const Value*> AddReductions() {
    absl::flat_hash_map<const Value*, const Value*> subjects;
    // ONNX Runtime works from the last end of a graph to the first. With the ends in reverse order,
    // it reduces each value as soon as it is made, and can let go of it.
    for (size_t i = floats_.size(); i-- > 0;) {
      Value& value = *floats_[i];
      if (value.is_erased()) continue;
      Builder builder = value.producer() != nullptr ? Builder::After(*value.producer())
                                                    : Builder::AtStart(value.block());
      Value& peak = builder.Emit(onnx::kReduceMax, {builder.Emit(onnx::kAbs, {value})});
      subjects[Builder::AtEnd(value.block()).Emit(onnx::kIdentity, {peak}).get()] = originals_[i];
    }
    return subjects;
  }

  std::unique_ptr<Module> copy_;
  // The same values, in the module and in its copy.
  std::vector<Value*> originals_;
  std::vector<Value*> floats_;
};

}  // namespace

onnx::Peaks MeasurePeaks(const Module& module, Executor& executor, const InputOptions& inputs) {
  const auto is_complete = [&](const Values& run) {
    return std::ranges::all_of(module.main().arguments(), [&](const Value& input) {
      const Port& port = module.main().input_ports()[input.index()];
      return !input.has_uses() || !port.default_value.is_null() || run.contains(port.name);
    });
  };
  onnx::Peaks peaks = {.are_inputs_given = std::ranges::any_of(inputs.given, is_complete)};
  if (!onnx::HasOperator(module.main(), onnx::kReduceMax)) return peaks;
  PeakProbe probe(module);
  absl::StatusOr<std::vector<Values>> runs = probe.FindInputs(executor, inputs);
  peaks.status = runs.status();
  if (!runs.ok() && probe.CutCustomOperators()) runs = probe.FindInputs(executor, inputs);
  if (!runs.ok()) return peaks;
  if (absl::Status status = std::move(probe).Measure(executor, *runs, peaks); !status.ok()) {
    return {.status = std::move(status)};
  }
  return peaks;
}

}  // namespace tenon::debug
