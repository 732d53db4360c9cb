#pragma once

// Slice, Split and Gather can each take a part of a tensor. This reads all three alike.

#include "passes/onnx/rules/rule_support.h"

namespace tenon::onnx::rules {

// One axis of a Slice. Where the axis has a known size and the step is positive, the bounds lie in
// it.
struct SliceRange {
  int64_t axis;
  int64_t start;
  int64_t end;
  int64_t step = 1;
};
// Nothing unless the node is a Slice whose arguments are all constant.
std::optional<std::vector<SliceRange>> RangesOf(const Node& slice);
Operand EmitSlice(Builder& builder, Value& input, std::span<const SliceRange> ranges);

// source[begin:end] along an axis of known size. It is never empty.
struct Piece {
  Value* source;
  int64_t axis;
  int64_t begin;
  int64_t end;
  // A Gather with a scalar index also drops the axis.
  bool drops_axis = false;
};
// Of a Slice or a Gather.
std::optional<Piece> PieceOf(const Value& value);
// Also of a Split. The pass remembers where the pieces of a wide one begin.
std::optional<Piece> PieceOf(const Value& value, PassContext& pass);

// Past this many outputs, a rule must not look at all of them for the sake of one.
inline constexpr size_t kMostNarrowPieces = 64;
// The longest axis whose pieces are scaled by a list of factors.
inline constexpr int64_t kMostScaledChannels = 1 << 20;

// A step of `scale-into-weights`, for a wide Split.
void AddScaledPieces(RuleSet& rules);

// A Gather's constant indices, counted from the front of an axis of known size.
std::optional<Shape> IndicesOf(const Node& gather);
// The sizes of `values` along an axis, if all are numbers.
std::optional<Shape> SizesAlong(std::span<Value* const> values, int64_t axis);
Node& EmitSplit(Builder& builder, Value& input, int64_t axis, const Shape& sizes);

}  // namespace tenon::onnx::rules
