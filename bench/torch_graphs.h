#pragma once

#include <string>

#include "tenon/testing/generator.h"
#include "tenon/torch/safetensors.h"

namespace tenon::bench {

struct TorchModel {
  std::string text;
  torch::Weights weights;
};

// A generated graph as TorchScript of about `nodes` nodes, with attributes to bind, traced sizes,
// writes in place, tuples and a list.
TorchModel MakeTorchModel(Context& context, Topology topology, int64_t nodes);

}  // namespace tenon::bench
