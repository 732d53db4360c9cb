#include "passes/torch/passes.h"

#include "tenon/torch/operators.h"
#include "tenon/torch/torch.h"

namespace tenon::torch {

void Register(Registry& registry) {
  RegisterDialect(registry);
  RegisterBindWeights(registry);
  RegisterInputPasses(registry);
  RegisterRemoveMutation(registry);
  RegisterLowerContainers(registry);
  RegisterToOnnx(registry);
  registry.AddPipeline({"torch", "Converts a TorchScript graph to ONNX",
                        "torch-bind-weights,torch-drop-sizes,torch-remove-mutation,"
                        "torch-lower-containers,torch-set-inputs,torch-to-onnx"});
}

}  // namespace tenon::torch
