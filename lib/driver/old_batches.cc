#include "lib/driver/old_batches.h"

#include <algorithm>

#include "lib/core/support/status_macros.h"
#include "tenon/onnx/evaluate.h"
#include "tenon/onnx/op_names.h"

namespace tenon::driver {
namespace {

// For each port that has the batch, its axis: the one whose declared size has changed.
std::map<std::string, int64_t> ChangedAxes(std::span<const Port> before,
                                           std::span<const Port> after) {
  std::map<std::string, int64_t> axes;
  for (size_t i = 0; i < before.size(); ++i) {
    const Type old = before[i].type;
    if (!old.has_rank() || !after[i].type.has_rank()) continue;
    for (int64_t axis = 0; axis < old.rank(); ++axis) {
      const bool was_open = !old.dim(axis).is_number() && after[i].type.dim(axis).is_number();
      if (!was_open && !old.dim(axis).IsSameAs(after[i].type.dim(axis)))
        axes.emplace(before[i].name, axis);
    }
  }
  return axes;
}

class OldBatches final : public debug::Program {
 public:
  OldBatches(std::unique_ptr<debug::Program> program, const Graph& before, const Graph& after)
      : program_(std::move(program)),
        input_axes_(ChangedAxes(before.input_ports(), after.input_ports())),
        output_axes_(ChangedAxes(before.output_ports(), after.output_ports())) {
    for (const Port& port : before.input_ports()) {
      const auto axis = input_axes_.find(port.name);
      if (axis != input_axes_.end()) old_batch_ = port.type.dim(axis->second).number();
    }
  }

  absl::StatusOr<debug::Values> Run(const debug::Values& inputs) override {
    if (input_axes_.empty()) return program_->Run(inputs);
    const auto unable = [] { return absl::UnimplementedError("the batch cannot be run in parts"); };
    const auto& [first, first_axis] = *input_axes_.begin();
    const int64_t batch = inputs.at(first).AsTensor().shape()[first_axis];
    if (batch == 0 || batch % old_batch_ != 0) return unable();
    debug::Values all;
    for (int64_t start = 0; start < batch; start += old_batch_) {
      debug::Values part = inputs;
      for (const auto& [name, axis] : input_axes_) {
        const std::optional<Tensor> slice = onnx::Evaluate(
            onnx::kSlice, {inputs.at(name).AsTensor()},
            {{"starts", Shape{start}}, {"ends", Shape{start + old_batch_}}, {"axes", Shape{axis}}});
        if (!slice) return unable();
        part[name] = *slice;
      }
      TENON_ASSIGN_OR_RETURN(const debug::Values outputs, program_->Run(part));
      for (const auto& [name, output] : outputs) {
        const auto axis = output_axes_.find(name);
        if (all.try_emplace(name, output).second || axis == output_axes_.end()) continue;
        const std::optional<Tensor> joined = onnx::Evaluate(
            onnx::kConcat, {all[name].AsTensor(), output.AsTensor()}, {{"axis", axis->second}});
        if (!joined) return unable();
        all[name] = *joined;
      }
    }
    return all;
  }

 private:
  std::unique_ptr<debug::Program> program_;
  std::map<std::string, int64_t> input_axes_;
  std::map<std::string, int64_t> output_axes_;
  int64_t old_batch_ = 1;
};

}  // namespace

std::unique_ptr<debug::Program> InOldBatches(std::unique_ptr<debug::Program> program,
                                             const Graph& before, const Graph& after) {
  return std::make_unique<OldBatches>(std::move(program), before, after);
}

}  // namespace tenon::driver
