#include "tenon/ir/loop_def.h"

namespace tenon {

std::optional<bool> TruthOf(const Attribute* condition) {
  if (condition == nullptr) return std::nullopt;
  if (condition->kind() == AttributeKind::kBool) return condition->AsBool();
  if (condition->kind() != AttributeKind::kTensor) return std::nullopt;
  const Tensor& tensor = condition->AsTensor();
  if (tensor.size() != 1 || tensor.element_type() != ElementType::kBool) return std::nullopt;
  return tensor.IntAt(0) != 0;
}

std::optional<std::vector<Value*>> BuildArguments(const Node& loop, Builder& builder,
                                                  const Trip& trip) {
  const LoopDef* def = loop.def().loop.get();
  const std::optional<ControlFlow> flow = ControlFlow::Of(loop);
  if (def == nullptr || !flow) return std::nullopt;
  std::vector<Value*> arguments(loop.child().num_arguments());
  const size_t first_carried = flow->signature().leading_arguments;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (i >= first_carried && i < first_carried + flow->num_carried()) {
      const Lane lane = flow->carried(i - first_carried);
      arguments[i] = trip.index == 0 ? loop.input_slot(*lane.input) : trip.previous[*lane.result];
    } else if (def->argument) {
      arguments[i] = def->argument(loop, builder, i, trip);
    }
    if (arguments[i] == nullptr) return std::nullopt;
  }
  return arguments;
}

}  // namespace tenon
