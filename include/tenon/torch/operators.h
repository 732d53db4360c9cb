#pragma once

// What a pass on TorchScript graphs must know of their operators.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tenon/pass/registry.h"
#include "tenon/torch/dialect.h"
#include "tenon/torch/signature.h"

namespace tenon::torch {

/// Defines control flow, containers and writes. Functional operators come with their lowerings.
void RegisterDialect(Registry& registry);

/// How an operator's result relates to the memory of its first operand.
enum class Aliasing : uint8_t {
  kFresh,
  kView,
  kViewOrCopy,  ///< Decided at run time, by strides or element types.
};
/// For any of the operator's overloads.
Aliasing AliasingOf(const Signatures& signatures, const OpName& op);
Aliasing AliasingOf(const Node& node);

/// "aten::add" for `aten::add_`, and "aten::__and__" for `aten::__iand__`. Nothing for a node that
/// is no in-place form of another operator.
std::optional<std::string> OutOfPlaceName(const Node& node);

/// The definition of an operator that computes its results and writes nothing. A node that fits no
/// such overload, as one with `out=`, is taken to have effects.
OpDef FunctionalOperator(const Signatures& signatures, const OpName& op, Effects effects);

}  // namespace tenon::torch
