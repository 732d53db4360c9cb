#pragma once

#include <string>
#include <string_view>

#include "tenon/testing/generator.h"
#include "tenon/torch/safetensors.h"

namespace tenon::bench {

// The pipeline "torch", with something to set for torch-set-inputs.
inline constexpr std::string_view kTorchPipeline =
    "torch-bind-weights,torch-drop-sizes,torch-remove-mutation,torch-lower-containers,"
    R"(torch-set-inputs{dynamic=["x=0:batch"]},torch-to-onnx)";

struct TorchModel {
  std::string text;
  torch::Weights weights;
};

// A generated graph as TorchScript of about `nodes` nodes, with attributes to bind, traced sizes,
// writes in place, tuples and a list.
TorchModel MakeTorchModel(Context& context, Topology topology, int64_t nodes);

}  // namespace tenon::bench
