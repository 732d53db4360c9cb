#pragma once

// What a pass on TorchScript graphs must know of their operators.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tenon/pass/registry.h"
#include "tenon/torch/dialect.h"

namespace tenon::torch {

/// Defines control flow, containers and writes. Functional operators come with their lowerings.
void RegisterDialect(Registry& registry);

/// How an operator's result relates to the memory of its first operand.
enum class Aliasing : uint8_t {
  kFresh,
  kView,
  kViewOrCopy,  ///< Decided at run time, by strides or element types.
};
/// As far as its name tells.
Aliasing AliasingOf(const OpName& op);

/// "aten::add" for `aten::add_`, and "aten::__and__" for `aten::__iand__`. Nothing for an operator
/// that is not named as an in-place one.
std::optional<std::string> OutOfPlaceName(const OpName& op);

/// The definition of an operator that computes its results and writes nothing. The text names no
/// overloads, so `operands` tells them from those with `out=`: it has a letter for each operand,
/// 'T' if that may be a tensor and '.' if not. A node that does not fit is taken to have effects.
OpDef FunctionalOperator(const OpName& op, std::string_view operands, Effects effects);
/// Whether the node fits such a description.
bool FitsOperands(const Node& node, std::string_view operands);

}  // namespace tenon::torch
