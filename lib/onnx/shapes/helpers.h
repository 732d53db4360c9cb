#pragma once

// What the stock shape rules share, beyond the public helpers.

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tenon/onnx/shape_rules.h"

namespace tenon::onnx::shapes {

using Ints = absl::InlinedVector<int64_t, 8>;

struct ShapeRule {
  std::string_view op;
  void (*infer)(const Node&, Inference&);
  Dim (*multiply_adds)(const Node&) = nullptr;
};

std::span<const ShapeRule> ElementwiseRules();
std::span<const ShapeRule> ReshapingRules();
std::span<const ShapeRule> IndexingRules();
std::span<const ShapeRule> ReductionRules();
std::span<const ShapeRule> ImageRules();
std::span<const ShapeRule> MatrixRules();
std::span<const ShapeRule> SequenceRules();

// Operands and attributes.

// Whether the node's opset is `version` or later.
inline bool Since(const Node& node, int64_t version) {
  return node.op().version == 0 || node.op().version >= version;
}

// A list of integers that is an attribute or an operand.
struct List {
  bool is_given = false;
  // Set if the length is known. Entries may be unknown.
  std::optional<Dims> entries;

  // Empty if the list is not given; nothing unless every entry is a number.
  std::optional<Ints> numbers() const;
};
List OperandList(const Node& node, const Inference& inference, size_t operand);
List AttributeOrOperand(const Node& node, const Inference& inference, std::string_view name,
                        size_t operand);

// Counts each from the front, or reports an axis that is out of range or repeated.
bool CheckAxes(const Node& node, Inference& inference, Ints& axes, int64_t rank);

// Results.

// Gives the first output the element type of the first input and no rank. Returns whether that
// was necessary, because the input has no rank either.
bool PassUnranked(Inference& inference);

// Sizes.

Dim Product(std::span<const Dim> dims);
// "[batch,3]".
std::string Describe(std::span<const Dim> dims);

inline bool IsAlwaysEmpty(Type tensor) {
  return tensor.has_rank() && std::ranges::count(tensor.dims(), Dim(0)) > 0;
}

// These also use what the graph's other operators imply.
bool IsAtMost(const Inference& inference, Dim a, Dim b);
Dim Smaller(const Inference& inference, Dim a, Dim b);
Dim Larger(const Inference& inference, Dim a, Dim b);
bool IsNeverEmpty(const Inference& inference, Type tensor);

// Contents.

// The shape, if a tensor of these sizes is small enough to carry contents.
std::optional<Ints> SmallShape(std::span<const Dim> dims);
// Whether the result of an operator on operand 0 can carry contents.
bool TracksContents(const Inference& inference);
// The operand's contents, or as many unknowns; nothing unless it is small.
std::optional<Contents> ContentsOrUnknowns(const Inference& inference, size_t operand);
Ints RowMajorStrides(std::span<const int64_t> shape);
// Reads a tensor of `shape` out of `source`, moving by `strides` along its axes.
Contents ReadStrided(const Contents& source, std::span<const int64_t> shape,
                     std::span<const int64_t> strides, int64_t offset = 0);
// The operand's contents broadcast to `shape`; nothing unless it is small.
std::optional<Contents> BroadcastContents(const Inference& inference, size_t operand,
                                          std::span<const int64_t> shape);
// Gives the first output the contents of the first input.
void ForwardContents(Inference& inference);

}  // namespace tenon::onnx::shapes
