#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tenon/ir/op_def.h"

namespace tenon::torch {

inline constexpr OpName kConstant("prim::Constant"), kIf("prim::If"), kLoop("prim::Loop"),
    kGetAttr("prim::GetAttr"), kSetAttr("prim::SetAttr"), kPythonOp("prim::PythonOp"),
    kRaise("prim::RaiseException"), kUninitialized("prim::Uninitialized"),
    kUncheckedCast("prim::unchecked_cast"), kTupleConstruct("prim::TupleConstruct"),
    kTupleUnpack("prim::TupleUnpack"), kTupleIndex("prim::TupleIndex"),
    kListConstruct("prim::ListConstruct"), kListUnpack("prim::ListUnpack"),
    kDictConstruct("prim::DictConstruct"), kGetItem("aten::__getitem__"), kLen("aten::len");

/// A constant that the text does not hold, such as `<Tensor>`. Its attribute `text` says what the
/// text had instead, and `name` what it called the value.
inline constexpr OpName kOmittedConstant("torch::OmittedConstant");
/// (container, key, item) -> a copy after `container[key] = item`.
inline constexpr OpName kWithItem("torch::WithItem");
/// (container, key) -> a copy after `del container[key]`.
inline constexpr OpName kWithoutItem("torch::WithoutItem");
/// (bool, item) -> the item, or None if the bool is false.
inline constexpr OpName kMaybe("torch::Maybe");
/// The annotation of a `reshape` or `contiguous` whose traced strides tell whether it made a view.
inline constexpr std::string_view kMadeView = "torch.made_view";
/// The annotation of a tensor constant whose elements were printed with four decimals.
inline constexpr std::string_view kRounded = "torch.rounded";

/// How an operator's result relates to the memory of its first operand.
enum class Aliasing : uint8_t {
  kFresh,
  kView,
  kViewOrCopy,  ///< Decided at run time, by strides or element types.
};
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
