#pragma once

// Python's numbers and lists as values of ONNX.

#include "passes/torch/containers/python.h"
#include "tenon/torch/call.h"

namespace tenon::torch {

// (ONNX value) -> the Python number or list that it stands for. Type promotion needs to tell a
// number from a tensor of rank 0. Its readers look through it, so none remains.
inline constexpr OpName kWrap("torch::Wrap");

// The ONNX value that stands for a tensor, a number or a list. Numbers are tensors of rank 0, lists
// of numbers have rank 1, and lists of tensors are sequences.
Expr ToOnnx(Builder& builder, Value& value);
// The same for what leaves a block, where a complex tensor has a last axis for its parts.
Expr ToOnnxPort(Builder& builder, Value& value);
// The reverse, for a value that has the kind of `python_type`.
Value& FromOnnx(const Expr& value, Type python_type);
// What stands for a Python number of this kind.
ElementType ElementTypeOfNumber(Type number);
// 0 for bools, 1 for integers and 2 for floats.
int Category(ElementType type);
// PyTorch's torch.promote_types.
ElementType PromoteTypes(ElementType a, ElementType b);
// PyTorch's number for an element type.
int64_t DtypeNumber(ElementType type);
// The reverse; kUnknown if there is none.
ElementType DtypeOfNumber(int64_t number);

// Tracing writes the number in `x * 0.5` as a constant of rank 0. A real tensor would have come
// through `to` or from a weight.
bool IsTracedNumber(const Value& value);

}  // namespace tenon::torch
