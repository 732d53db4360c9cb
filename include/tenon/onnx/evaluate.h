#pragma once

// The kernels that fold ONNX's operators, for passes that compute new weights.

#include <cstdint>
#include <optional>
#include <vector>

#include "tenon/eval/folding.h"
#include "tenon/ir/op_name.h"

namespace tenon::onnx {

/// Stands for whichever opset is the newest.
inline constexpr int64_t kNewestOpset = 0;

/// Runs the kernel of `op` with no node, and leaves the outputs or the reason in `folding`.
void Evaluate(const OpName& op, int64_t opset, Attributes attributes, Folding& folding);

/// The first output of `op`, for arithmetic on weights. Nothing if there is no kernel, the operands
/// do not fit, the result is undefined, or it would be far larger than the operands. An empty
/// Tensor is an absent input. `axes`, `shape`, `pads`, `starts` and the like may be given as
/// attributes at any opset.
///
///     Evaluate(kMul, {weight, scale.Reshaped({channels, 1, 1, 1})})
///     Evaluate(kTranspose, {weight}, {{"perm", Shape{1, 0}}})
std::optional<Tensor> Evaluate(const OpName& op, const std::vector<Tensor>& inputs,
                               Attributes attributes = {}, int64_t opset = kNewestOpset);

}  // namespace tenon::onnx
