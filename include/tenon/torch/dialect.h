#pragma once

#include <string_view>

#include "tenon/ir/op_name.h"

namespace tenon::torch {

/// TorchScript's operators for constants, control flow, attributes and containers.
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
/// The annotation of a tensor constant whose elements were printed with too few digits.
inline constexpr std::string_view kRounded = "torch.rounded";

}  // namespace tenon::torch
