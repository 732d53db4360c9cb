#pragma once

// ONNX computes with no complex numbers, so the conversion keeps each as two real tensors:
//
//   %z = view_as_complex(%x)        %z = torch::FromParts(Gather(%x, 0), Gather(%x, 1))
//   %y = neg(%z)               ->   %y = torch::FromParts(Neg(Gather(%x, 0)), Neg(Gather(%x, 1)))
//
// A node that reads or makes one is looked up in a table of its own, and refused if that lacks it.
// This is no pass before the lowerings, since only they find out a script's element types.

#include <vector>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

// (real, imaginary) -> the complex tensor. Its readers look through it, so none remains.
inline constexpr OpName kFromParts("torch::FromParts");

inline bool IsComplex(ElementType type) {
  return type == ElementType::kComplex64 || type == ElementType::kComplex128;
}
// A complex tensor, or a list that has one.
bool HoldsComplex(const Value& value);
// Any other type than a complex one stays.
ElementType PartType(ElementType type);

// Both parts have one type and shape.
struct Complex {
  Expr re;
  // Absent if it is zero.
  Expr im;

  Expr ImOrZeros() const;
  template <class Function>
  Complex Map(const Function& function) const {
    return {function(re), im ? function(im) : Expr()};
  }
  Complex Cast(ElementType type) const {
    return Map([&](const Expr& part) { return part.Cast(type); });
  }
  Complex Conjugate() const { return {re, im ? im.Op(onnx::kNeg) : im}; }
};
Complex operator*(const Complex& a, const Complex& b);

// Of a tensor or a number, which may be real.
Complex PartsOf(Builder& builder, Value& value);
inline Complex PartsOf(const Call& c, Arg arg) { return PartsOf(c.builder(), c.Raw(arg)); }
Expr FromParts(const Complex& z);
// The result of arithmetic, which is a Python number if its operands are.
Expr ArithmeticResult(const Call& c, const Complex& z);
// Whether type promotion takes it for a number, and not for a tensor.
bool IsPythonNumber(const Value& value);

// Inputs, outputs, branches and loops hold the parts along a last axis, as view_as_real does.
Expr Interleaved(const Complex& z);
Complex Deinterleaved(const Expr& pairs);

// Whether the node reads or makes a complex number.
bool TouchesComplex(const Node& node, const Signature& overload);
// The lowerings for such nodes.
struct ComplexLowerings {
  Lowerings table;
};
void AddComplexLowerings(Lowerings& real, Lowerings& complex);
void AddComplexArithmetic(Lowerings& table);
void AddComplexLinear(Lowerings& table);
// These are in both tables, as they take real operands too.
void AddComplexParts(Lowerings& table);
void AddFourier(Lowerings& table);
void AddSpectrograms(Lowerings& table);

// What the lowering for real numbers makes of the call's operator, with other operands.
Expr LowerAgain(const Call& c, const std::vector<Value*>& operands, Type result);
// The same for another operator, which gives a tensor.
Expr LowerAs(const Call& c, const OpName& op, const std::vector<Value*>& operands);

// ONNX Runtime has Sin for float64, and not Cos.
Expr CosineOf(const Expr& angle);

}  // namespace tenon::torch
