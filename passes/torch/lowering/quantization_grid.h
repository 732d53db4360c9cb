#pragma once

// PyTorch's affine quantization, as QuantizeLinear and DequantizeLinear wherever ONNX has them.
//
// PyTorch multiplies by the inverse of the scale, and QuantizeLinear divides, so they round some
// values apart. Where that could show, a value is moved to its level first. For a weight that
// folds.

#include <optional>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

// (integers, scale, zero point) -> a tensor of one of PyTorch's quantized dtypes. It may have the
// attribute `axis`. Only `dequantize` and `int_repr` read it, and they look through it.
inline constexpr OpName kQuantizedTensor("torch::QuantizedTensor");

// The least and the largest level.
struct LevelRange {
  static LevelRange Of(ElementType integer);
  bool Holds(const LevelRange& other) const { return low <= other.low && other.high <= high; }

  int64_t low = 0;
  int64_t high = 0;
};

// The values (level - zero_point) * scale.
struct QuantizationGrid {
  // These are scalars, or vectors along the axis.
  Expr scale;
  Expr zero_point;
  std::optional<int64_t> axis = std::nullopt;
  // That in which the inverse scale multiplies.
  ElementType precision = ElementType::kFloat32;

  Expr Quantize(const Expr& x, const LevelRange& range, ElementType storage) const;
  Expr Dequantize(const Expr& levels, ElementType type) const;
  // Both, with the type of `x`.
  Expr FakeQuantize(const Expr& x, const LevelRange& range) const;
  // The nearest level of each element, as a float, whatever the range is.
  Expr Levels(const Expr& x) const;
};

// The float, within the range.
Expr WithinRange(const Expr& levels, const LevelRange& range);
// 1 / x, rounded once.
Expr InverseOfScale(const Expr& scale, ElementType type);
// The grid that the fused observer chooses for what it has seen. The operands are constants.
QuantizationGrid ObservedGrid(const Expr& least, const Expr& most, const LevelRange& range,
                              bool is_symmetric);

}  // namespace tenon::torch
