#pragma once

// Turns the steps between Q K' and the Softmax into the operator's one scale and one mask.

#include <optional>

#include "passes/onnx/attention/heads.h"

namespace tenon::onnx::rules {

// ONNX Runtime's float16 kernel rounds the scores, which its MatMul and Add do not. That moves a
// weight by several percent, and changes what a query gets that sees no key.
inline constexpr ElementType kKernelType = ElementType::kFloat32;

// The scores are scale * query key' + mask.
struct ScoreTerms {
  Heads query;
  Heads key;
  double scale = 1;
  // In standard order. Its value is null if there is none.
  Sized mask;
};

// Whether one scale and one mask are proved to give the same weights, also where a query sees no
// key or a hidden token is huge.
bool KeepsExtremeScores(const AttentionFormula& formula);

std::optional<ScoreTerms> CollectTerms(const AttentionFormula& formula, Shaper& shaper);

}  // namespace tenon::onnx::rules
