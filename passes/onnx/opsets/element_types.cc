// Casts, constants, and element types that an operator gained later.

#include <algorithm>

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

// The next type that holds every value of this one, and is of the same kind.
ElementType NextWider(ElementType type) {
  if (IsFloat(type)) return BitWidth(type) < 32 ? kFloat32 : kUnknown;
  if (type == kBool) return kInt32;
  if (!IsInteger(type) || BitWidth(type) == 64) return kUnknown;
  if (BitWidth(type) < 8) return IsSignedInteger(type) ? kInt8 : kUInt8;
  return BitWidth(type) < 32 ? kInt32 : kInt64;
}

// Add(a, b) on int8 -> Cast(Add(Cast(a), Cast(b))), which wraps as the narrow one did.
Exprs WiderTypes(Change& c) {
  const Node& node = c.node();
  if (c.Is(kConstant) && c.Has("value"))
    return {{c, c.builder().Constant(node.attribute("value"))}};
  if (node.num_blocks() > 0 || c.Is(kCast) || c.Is(kCastLike) || c.Is(kQuantizeLinear) ||
      c.Is(kDequantizeLinear)) {
    return {};
  }
  // The type of its zero point says how it rounds.
  if (c.Is(kQLinearMatMul) && !(c[0].is_integer() && c[3].is_integer() && c[7].is_integer()))
    return {};
  Exprs inputs = c.operands();
  bool is_widened = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i] || c.history().Takes(node.name(), c.opset(), i, inputs[i].type())) continue;
    if (!inputs[i].type().is_tensor()) return {};
    ElementType wider = inputs[i].element();
    do {
      wider = NextWider(wider);
      if (wider == kUnknown) return {};
    } while (
        !c.history().Takes(node.name(), c.opset(), i, inputs[i].type().WithElementType(wider)));
    inputs[i] = inputs[i].Cast(wider);
    is_widened = true;
  }
  if (!is_widened) return {};
  Exprs results = c.Rebuild(inputs);
  for (const Value& output : node.outputs()) {
    if (output.is_absent()) continue;
    if (!output.type().is_tensor()) return {};
    const ElementType narrow = output.type().element_type();
    Expr& result = results[output.index()];
    if (narrow == kFloat8E5M2) {
      // It has infinities, which are to come back as they went.
      result = c.Emit(kCast, {result}, {{"to", static_cast<int64_t>(narrow)}, {"saturate", 0}})[0];
    } else {
      result = result.Cast(narrow);
    }
  }
  return results;
}

// `saturate` came with the 8-bit floats, and `round_mode` with float8e8m0. No other type heeds
// them.
Exprs CastModes(Change& c) {
  const ElementType to = c.node().output().type().element_type();
  if (c.step() == 19) return c.Without({"saturate"});
  if ((to != kFloat8E4M3FNUZ && to != kFloat8E5M2FNUZ) || !c.Flag("saturate", true) ||
      !IsFloat(c[0].element())) {
    return c.Without({"round_mode"});
  }
  // Since opset 24 these saturate infinities too. Before, they became NaN.
  const double largest = to == kFloat8E4M3FNUZ ? 240 : 57344;
  const Expr x = c[0].Is(kFloat64) ? c[0] : c[0].Cast(kFloat32);
  return c.Rebuild({x.Op(kClip, {x.Like(-largest), x.Like(largest)}), c[1]}, {{"round_mode", {}}});
}

Exprs CastLikeAsCast(Change& c) { return {c[0].Cast(c[1].element())}; }

// Integers of one width wrap into each other.
Exprs BitCastAsCast(Change& c) {
  const ElementType to = c.TypeOr("to", kUnknown);
  const auto is_whole = [](ElementType type) { return IsInteger(type) || type == kBool; };
  if (c[0].Is(to) || (is_whole(c[0].element()) && is_whole(to))) return {c[0].Cast(to)};
  Refuse("BitCast came with opset 26, and no other operator reads the bits of a float");
}

// A weight may have any type and any spelling.
Exprs ConstantAsWeight(Change& c) {
  if (c.Has("value")) return {};
  const Tensor value = Expr(c, &c.node().output()).known();
  if (!value && c.opset() >= 11 && c.Has("sparse_value")) return {};
  if (!value) Refuse("opset ", c.opset(), " has no such form of Constant");
  return {c.Constant(value)};
}

// ConstantOfShape<value=v>(s) -> Expand(v, s)
Exprs FillAsExpand(Change& c) {
  if (c.history().Has(kConstantOfShape, c.opset()) &&
      c.history().FindMisfit(c.node(), c.opset()) == nullptr) {
    return {};
  }
  const Tensor value =
      c.Has("value") ? c.node().attribute("value").AsTensor() : Tensor::Scalar(0.0F);
  return {c.Constant(value.Reshaped({})).Expand({c[0]})};
}

Exprs IdentityOfContainer(Change& c) {
  if (c.history().FindMisfit(c.node(), c.opset()) == nullptr) return {};
  // Export can copy a sequence into a result by other means, but no optional.
  const bool is_result = std::ranges::any_of(
      c.node().output().uses(), [](const Use& use) { return use.user().is_boundary(); });
  return is_result && c[0].type().kind() == TypeKind::kOptional ? Exprs() : Exprs{c[0]};
}

// Since opset 18 these also take what is not optional.
Exprs OptionalKnown(Change& c) {
  Expr element = c[0];
  if (element && (element.type().kind() == TypeKind::kOptional || element.type().is_unknown())) {
    const Node* wrapper = element.value()->ProducedBy(kOptional);
    if (wrapper == nullptr || c.history().Has(kOptional, c.opset())) return {};
    element = {c, wrapper->optional_input(0)};
  }
  if (c.Is(kOptionalHasElement)) return {c.Constant(Tensor::Scalar(static_cast<bool>(element)))};
  return element ? Exprs{element} : Exprs();
}

}  // namespace

void AddElementTypeRules(RuleSet& rules) {
  AddRule(rules, kWiderTypesRule, WiderTypes);
  AddRule(rules, "cast-modes", CastModes);
  AddRule(rules, "cast-like-as-cast", CastLikeAsCast);
  AddRule(rules, "bit-cast-as-cast", BitCastAsCast);
  AddRule(rules, "constant-as-weight", ConstantAsWeight);
  AddRule(rules, "fill-as-expand", FillAsExpand);
  AddRule(rules, "identity-of-container", IdentityOfContainer);
  AddRule(rules, "optional-known", OptionalKnown);
}

}  // namespace tenon::onnx::opsets
