#include "passes/onnx/runtime_operators/forms.h"

#include <algorithm>
#include <optional>

namespace tenon::onnx::runtime_operators {

bool IsOn(const Node& node, std::string_view flag, bool fallback) {
  const std::optional<bool> value = Flag(node, flag, fallback);
  if (!value) Refuse(flag, " is neither 0 nor 1");
  return *value;
}

int64_t Count(const Node& node, std::string_view attribute) {
  const int64_t count = node.IntOr(attribute, 0);
  if (count < 1) Refuse(attribute, " is not positive");
  return count;
}

// A gated one would halve an axis.
void RequireElementwiseActivation(const Node& node) {
  constexpr std::string_view kElementwise[] = {"",
                                               "Clip",
                                               "Elu",
                                               "HardSigmoid",
                                               "HardSwish",
                                               "LeakyRelu",
                                               "ParametricSoftplus",
                                               "Relu",
                                               "ScaledTanh",
                                               "Selu",
                                               "Sigmoid",
                                               "Softmax",
                                               "Softplus",
                                               "Softsign",
                                               "Tanh",
                                               "ThresholdedRelu"};
  if (std::ranges::count(kElementwise, node.StringOr("activation", "")) == 0) {
    Refuse("the activation is unknown");
  }
}

void SetShapedLike(Inference& inference, size_t output, ElementType element, Type like) {
  if (!like.has_rank()) return SetUnranked(inference, output, element);
  SetTensor(inference, output, element, like.dims());
}

void LikeInput(const Node& node, Inference& inference) {
  for (size_t i = 0; i < node.num_outputs(); ++i) {
    SetShapedLike(inference, i, ElementOfInput(inference, 0), inference.input(0));
  }
}

}  // namespace tenon::onnx::runtime_operators
