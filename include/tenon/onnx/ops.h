#pragma once

// Some arguments, such as `axes`, are attributes in old opsets and operands in new ones. These
// functions know which, so that no rule has to.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "tenon/ir/builder.h"
#include "tenon/onnx/op_names.h"

namespace tenon::onnx {

/// The position of the operand that holds the argument `name` of `op` at an opset. Nothing if the
/// argument is an attribute there. Knows `axes`, `split`, `pads`, `value` (of Pad), `starts`,
/// `ends`, `steps`, `min`, `max`, `k`, `shape` (of Reshape), `ratio` and `scales`.
std::optional<size_t> OperandIndex(const OpName& op, std::string_view name, int64_t opset);

/// An argument as far as it is known before run time.
template <class T>
struct Argument {
  /// Whether the node has it at all.
  bool is_given = false;
  /// Set if it is given and constant.
  std::optional<T> value;

  /// Whether it is given, but not known before run time.
  bool is_dynamic() const { return is_given && !value; }
  /// `fallback` if it is not given; nothing if it is dynamic.
  std::optional<T> Or(T fallback) const { return is_given ? value : std::move(fallback); }
};

/// A list of integers, or one integer as a list of one.
Argument<std::vector<int64_t>> GetInts(const Node& node, std::string_view name,
                                       Caller at = Caller::current());
/// A number, from an attribute or from a constant of one element.
Argument<double> GetFloat(const Node& node, std::string_view name, Caller at = Caller::current());

/// Builder::Create, but each attribute that the graph's opset wants as an operand becomes a
/// constant one. A number that must have the data's element type gets that of `inputs[0]`.
///
///     Create(builder, kUnsqueeze, {x}, {{"axes", Shape{0}}})  // right at opsets 11 and 13
Node& Create(Builder& builder, const OpName& op, Operands inputs, Attributes arguments = {},
             Outputs outputs = 1, Caller at = Caller::current());
/// The same for a node with one output, which it returns.
inline Operand Emit(Builder& builder, const OpName& op, Operands inputs, Attributes arguments = {},
                    Caller at = Caller::current()) {
  return Create(builder, op, inputs, arguments, 1, at).output();
}

/// Whether the graph's opset has the operator.
bool HasOperator(const Graph& graph, const OpName& op);

/// An axis counted from the front; nothing if it is outside [-rank, rank).
inline std::optional<int64_t> NormalizeAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) return std::nullopt;
  return axis < 0 ? axis + rank : axis;
}

}  // namespace tenon::onnx
