#pragma once

// What the operators of a program tell of its sizes.

#include <span>
#include <vector>

#include "tenon/ir/graph.h"

namespace tenon::torch::exported {

// No list has an item twice.
struct OperatorSizes {
  // The graph has the sizes that the program states, and `results` will be its outputs.
  static OperatorSizes Of(const Graph& graph, std::span<Value* const> results);

  // A run fails unless each of these is 0, and each of those at least 1.
  std::vector<Dim> zeros;
  std::vector<Dim> positives;
  // The tensors that go into and come out of convolutions, pools and resampling. To choose a kernel
  // and a memory format, PyTorch asks about their strides and counts their elements.
  std::vector<Type> images;
};

}  // namespace tenon::torch::exported
