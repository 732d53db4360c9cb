#pragma once

// What each new version of an ONNX operator changed, as far as converting a node is concerned.

#include <cstdint>
#include <span>
#include <string_view>

#include "tenon/ir/op_name.h"

namespace tenon::onnx::opsets {

// The operators changed, or came, with an opset. `up` names the rule that carries a node from the
// opset before to that one, and `down` the rule for the way back. With no name, a node means the
// same on the other side, provided that its element types exist there.
struct Step {
  int64_t opset;
  // Separated by spaces.
  std::string_view operators;
  std::string_view up = {};
  std::string_view down = {};
};

// Asked about a node whose element types the other side of a step lacks.
inline constexpr std::string_view kWiderTypesRule = "wider-types";
// The last rewrite of a conversion, which gives the new opset to all nodes.
inline constexpr std::string_view kSameMeaningRule = "same-meaning";

std::span<const Step> AllSteps();
// Null if nobody has surveyed that change.
const Step* FindStep(const OpName& op, int64_t opset);

}  // namespace tenon::onnx::opsets
