// QuantizeLinear and DequantizeLinear. They gained an axis (opset 13), scales of 16 bits (19),
// blocks and more integer types (21), and a free choice of float types (23).

#include <cmath>

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

bool IsPerTensor(Change& c) {
  return c[1].type().num_elements() == 1 && c.IntOr("block_size", 0) == 0;
}

// A scale or zero point, in a shape that broadcasts with the data.
Expr PerElement(Change& c, const Expr& parameter) {
  if (IsPerTensor(c) || (!c.Has("axis") && c.step() == 10)) return parameter.Scalar();
  const Expr x = c[0];
  if (x.has_rank() && x.rank() == 0) return parameter.Scalar();
  const int64_t axis = c.IntOr("axis", 1);
  if (const int64_t block = c.IntOr("block_size", 0); block > 0) {
    return parameter.Gather(axis, x.Size(axis).Iota() / c.Int(block));
  }
  if (axis >= 0 && x.rank() == 1) return parameter;
  return parameter.Trailing(axis < 0 ? -1 - axis : x.rank() - 1 - axis);
}

// Cast takes no narrow integers before opset 21, so constant ones are widened here.
Expr AtLeastBytes(const Expr& x) {
  if (!x || !x.is_integer() || BitWidth(x.element()) >= 8) return x;
  const ElementType byte = IsSignedInteger(x.element()) ? kInt8 : kUInt8;
  const Tensor narrow = x.known();
  if (!narrow) return x.Cast(byte);
  const auto [tensor, bytes] = Tensor::Allocate(byte, narrow.shape());
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(narrow.IntAt(i));
  return x.site().Constant(tensor);
}

// (x - zero_point) * scale, rounded once to the result's type.
Expr DequantizeParts(Change& c, ElementType result) {
  const ElementType exact = c[0].is_integer() ? kInt32 : kFloat32;
  Expr x = AtLeastBytes(c[0]).Cast(exact);
  if (c[2]) x = x - PerElement(c, AtLeastBytes(c[2]).Cast(exact));
  return (x.Cast(kFloat32) * PerElement(c, c[1].Cast(kFloat32))).Cast(result);
}

Exprs DequantizeForms(Change& c) {
  if (c.step() == 23) {
    const ElementType result = c.TypeOr("output_dtype", c[1].type().element_type());
    if (c[1].Is(result) && !c[0].Is(kFloat4E2M1)) return c.Without({"output_dtype"});
    return {DequantizeParts(c, result)};
  }
  if (c.step() == 21) {
    if (c.IntOr("block_size", 0) > 0 || c[0].Is(kInt16) || c[0].Is(kUInt16)) {
      return {DequantizeParts(c, c[1].element())};
    }
    if (!c[0].Is(kInt4) && !c[0].Is(kUInt4)) return c.Without({"block_size"});
    return c.Rebuild({AtLeastBytes(c[0]), c[1], AtLeastBytes(c[2])}, {{"block_size", {}}});
  }
  if (c.step() == 19) {
    if (c[1].Is(kFloat32)) return {};
    return {c.Rebuild({c[0], c[1].Cast(kFloat32), c[2]})[0].CastLike(c[1])};
  }
  if (c.step() == 10 || !IsPerTensor(c)) return {DequantizeParts(c, kFloat32)};
  if (c[1].rank() == 0) return c.Without({"axis"});
  return c.Rebuild({c[0], c[1].Scalar(), c[2] ? c[2].Scalar() : Expr()}, {{"axis", {}}});
}

// The runtime's kernel for float16 truncates.
void DisputeHalfPrecision(Change& c, ElementType result) {
  const bool is_half = c[c[0].Is(kUnknown) ? 1 : 0].Is(kFloat16);
  if (is_half && IsInteger(result)) c.Disputed("how a float16 is rounded to an integer");
}

ElementType QuantizedType(Change& c) {
  return c[2] ? c[2].type().element_type() : c.TypeOr("output_dtype", kUInt8);
}

// saturate(round(x / scale) + zero_point)
Expr QuantizeParts(Change& c, ElementType result) {
  if (!IsInteger(result) || BitWidth(result) < 8)
    RefuseType(kQuantizeLinear, c.node().output().type(), c.opset());
  DisputeHalfPrecision(c, result);
  Expr y = (c[0].Cast(kFloat32) / PerElement(c, c[1].Cast(kFloat32))).Op(kRound);
  if (c[2]) y = y + PerElement(c, c[2].Cast(kFloat32));
  const double count = std::ldexp(1, BitWidth(result));
  const double low = IsSignedInteger(result) ? -count / 2 : 0;
  return y.Op(kClip, {y.Like(low), y.Like(low + count - 1)}).Cast(result);
}

Exprs QuantizeForms(Change& c) {
  const ElementType result = QuantizedType(c);
  if (c.step() == 21) {
    if (c.IntOr("block_size", 0) > 0 || result == kInt16 || result == kUInt16) {
      return {QuantizeParts(c, result)};
    }
    if (c[2] || result == kUInt8) return c.Without({"block_size", "output_dtype"});
    const Expr zero = c.Constant(Tensor::FromDoubles(result, {}, std::vector{0.0}));
    return c.Rebuild({c[0], c[1], c[1].rank() == 0 ? zero : zero.Expand({c[1].Sizes()})},
                     {{"block_size", {}}, {"output_dtype", {}}});
  }
  if (c.step() == 19) {
    if (c[1].Is(kFloat32)) return c.Without({"saturate"});
    DisputeHalfPrecision(c, result);
    return c.Rebuild({c[0].Cast(kFloat32), c[1].Cast(kFloat32), c[2]}, {{"saturate", {}}});
  }
  if (c.step() == 10 || !IsPerTensor(c)) return {QuantizeParts(c, result)};
  if (c[1].rank() == 0) return c.Without({"axis"});
  return c.Rebuild({c[0], c[1].Scalar(), c[2] ? c[2].Scalar() : Expr()}, {{"axis", {}}});
}

// In opsets 19 to 22, the data and the scale have one type, in which they are divided.
Exprs QuantizeOneType(Change& c) {
  const ElementType precision = c.TypeOr("precision", c[1].type().element_type());
  if ((c[0].Is(precision) || c[0].Is(kUnknown)) && c[1].Is(precision))
    return c.Without({"precision"});
  if (!c[0].Is(precision)) {
    // The runtime picks its kernel by the data's type, and ignores `precision`.
    if (precision != kFloat32) c.Disputed("the precision in which QuantizeLinear divides");
    DisputeHalfPrecision(c, QuantizedType(c));
  }
  return c.Rebuild({c[0].Cast(precision), c[1].Cast(precision), c[2]}, {{"precision", {}}});
}

}  // namespace

void AddQuantizationRules(RuleSet& rules) {
  AddRule(rules, "dequantize-forms", DequantizeForms);
  AddRule(rules, "quantize-forms", QuantizeForms);
  AddRule(rules, "quantize-one-type", QuantizeOneType);
}

}  // namespace tenon::onnx::opsets
