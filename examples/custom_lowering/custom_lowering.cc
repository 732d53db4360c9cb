// A plugin that converts a custom operator of PyTorch, and converts one of ATen's in another way:
//
//     tenon opt model.ir --load-plugin custom_lowering.so -o model.onnx

#include "tenon/torch/lowerings.h"

using tenon::torch::Call;

extern "C" void TenonRegisterPluginV1(tenon::Registry& registry) {
  auto& table = tenon::torch::Lowerings::Of(registry);

  table.Add("acme::soft_cap(Tensor x, float cap=30.) -> Tensor",
            [](Call& c) { return (c["x"] / c.Float("cap")).Op("Tanh") * c.Float("cap"); });

  // ONNX Runtime has an operator for the approximation. Tenon's own lowering does the rest.
  table.Add("gelu", [stock = table.Find("aten::gelu")](Call& c) {
    if (c.String("approximate") != "tanh") return (*stock)(c);
    return c.Custom("com.microsoft::FastGelu", 1, {c["self"]});
  });
}
