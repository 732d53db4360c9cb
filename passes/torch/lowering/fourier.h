#pragma once

// Fourier transforms along one axis.
//
// ONNX Runtime's DFT is slower than a product with a constant matrix for short signals. Unless the
// length is a power of two, it also loses three or more digits of float32. So short transforms are
// products, and long or dynamic ones are a DFT in float64 if they have to be.

#include "passes/torch/lowering/complex.h"

namespace tenon::torch {

// What a transform is divided by, in the order of ATen's `normalization`.
enum class FourierScale : uint8_t { kNone, kRootOfLength, kLength };

struct FourierTransform {
  int64_t axis = 0;
  // Of the signal, as a vector of one. An operand is cut or padded to fit.
  Expr length;
  bool is_inverse = false;
  FourierScale scale = FourierScale::kNone;

  // With `one_sided`, `z` is real, and the half of the result that mirrors the other is left out.
  Complex Of(const Complex& z, bool one_sided) const;
  // The real result for a sequence of which `half` is one side.
  Expr OfHalf(const Complex& half) const;

  bool is_product() const;
  // With a row for each term and a column for each result.
  Complex Matrix(ElementType type, bool from_half, bool to_half) const;
};

// Cut, or padded with zeros at its end.
Expr WithLength(const Expr& x, int64_t axis, const Expr& length);
// The operand as floats that can be transformed.
Complex SignalOf(const Call& c, Arg arg);

}  // namespace tenon::torch
