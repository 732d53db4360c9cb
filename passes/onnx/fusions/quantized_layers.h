#pragma once

// A back end runs `Dequantize -> layer -> Quantize`, perhaps with a Relu or Clip before the last,
// as one integer kernel, and a layer with a dequantized weight as one that reads the integers. It
// finds them by their form. So the stock rules neither change such a layer, nor make one.

#include <span>

#include "tenon/ir/journal.h"
#include "tenon/rewrite/rule.h"

namespace tenon::onnx::rules {

// Whether a back end reads the value as an edge inside such a group.
bool IsInQuantizedLayer(const Value& value);

// Whether a rule's edits, and then its replacement of `root`, would change what a back end finds.
bool ChangesQuantizedLayers(const Node& root, const Replacement& replacement,
                            std::span<const Edit> edits);

}  // namespace tenon::onnx::rules
