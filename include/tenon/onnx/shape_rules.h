#pragma once

// For writing an OpDef's `infer` hook, as the stock operators' are written. These report a failure
// only where numbers contradict each other: two symbolic sizes may always turn out to fit.

#include <absl/container/inlined_vector.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "tenon/shape/inference.h"

namespace tenon::onnx::shapes {

/// The sizes of a tensor.
using Dims = absl::InlinedVector<Dim, 8>;

/// Empty if the node has no such list of integers.
std::span<const int64_t> IntsAttribute(const Node& node, std::string_view name);
/// An attribute that is 0 or 1. Nothing for another number, which runtimes read differently.
std::optional<bool> Flag(const Node& node, std::string_view name, bool fallback);
/// The element type that an attribute such as `to` names, or `fallback` without the attribute.
ElementType TypeAttribute(const Node& node, std::string_view name, ElementType fallback);
/// The value of an integer operand that has one element, as far as it is known.
Dim ScalarOperand(const Inference& inference, size_t operand);

/// The axis counted from the front. Reports one that is out of range, and gives nothing.
std::optional<int64_t> CheckAxis(const Node& node, Inference& inference, int64_t axis,
                                 int64_t rank);
/// Reports an operand whose rank is known and is not `rank`, and returns false.
bool CheckRank(const Node& node, Inference& inference, size_t operand, int64_t rank);

/// Makes an output a tensor of these sizes, or of any rank.
void SetTensor(Inference& inference, size_t output, ElementType element, std::span<const Dim> dims);
void SetUnranked(Inference& inference, size_t output, ElementType element);
/// The first if there are sizes, and otherwise the second.
void SetTensorOrUnranked(Inference& inference, size_t output, ElementType element,
                         const std::optional<Dims>& dims);

/// A copy to edit. Throws IrError if the type has no rank.
inline Dims DimsOf(Type type) { return {type.dims().begin(), type.dims().end()}; }
/// Unknown if the type has no such axis. A negative one counts from the back.
Dim DimOrUnknown(Type type, int64_t axis);

/// Whether both are numbers, and differ.
inline bool Conflict(Dim a, Dim b) { return a.is_number() && b.is_number() && a != b; }
/// The more telling of two sizes that the operator forces to be equal.
Dim Unify(Dim a, Dim b);
/// Says that the node fails unless the two are equal. It is of use where that ties two inputs'
/// axes.
void RequireEqual(Inference& inference, Dim a, Dim b);
/// Broadcasts `dims` with `other` in place. Returns the axis, from the back, at which they clash.
std::optional<int64_t> BroadcastInto(Dims& dims, std::span<const Dim> other);

// Each of the following reports operands that do not fit. It gives nothing then, and also where the
// result's rank is unknown.

/// As MatMul. `a` and `b` are the sizes of the inputs 0 and `b_at`, after any transposition.
std::optional<Dims> MultipliedSizes(const Node& node, Inference& inference, std::span<const Dim> a,
                                    std::span<const Dim> b, size_t b_at = 1);
/// As Conv, with the node's `kernel_shape`, `strides`, `dilations`, `pads`, `auto_pad` and `group`.
/// The types are those of the inputs 0 and `weights_at`, with the channels on axis 1.
std::optional<Dims> ConvolvedSizes(const Node& node, Inference& inference, Type data, Type weights,
                                   size_t weights_at = 1);
/// As MaxPool, likewise, and with `ceil_mode`.
std::optional<Dims> PooledSizes(const Node& node, Inference& inference, Type data);
/// As Concat, of every `step`-th input from `first` on.
std::optional<Dims> JoinedSizes(const Node& node, Inference& inference, int64_t axis,
                                size_t first = 0, size_t step = 1);

}  // namespace tenon::onnx::shapes
