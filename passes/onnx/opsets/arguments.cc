// Arguments that moved from attributes to operands, or gained negative values.

#include <algorithm>
#include <cmath>

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

// Squeeze<axes=[1]>(x) -> Squeeze(x, [1])
Exprs ArgumentToOperand(Change& c) {
  for (const std::string_view name : {"axes", "split"}) {
    if (!c.Has(name) || !c.IntsOr(name, {}).empty()) continue;
    return c.Is(kUnsqueeze) ? Exprs{c[0]} : c.Without({name});
  }
  const auto moves = [&](const NamedAttribute& attribute) {
    return OperandIndex(c.node().name(), attribute.name, c.step()).has_value();
  };
  if (std::ranges::none_of(c.node().attributes(), moves)) return {};
  if (!c.Is(kPad) || !c.Has("value")) return c.Rebuild(c.operands());
  const double value = c.FloatOr("value", 0);
  const bool is_default = value == 0 && !std::signbit(value);
  return c.Rebuild({c[0], {}, is_default ? Expr() : c[0].Like(value)}, {{"value", {}}});
}

bool AnyNegative(const Shape& axes) {
  return std::ranges::any_of(axes, [](int64_t axis) { return axis < 0; });
}

Exprs ScanAxesFromFront(Change& c) {
  Shape inputs = c.IntsOr("scan_input_axes", {});
  Shape outputs = c.IntsOr("scan_output_axes", {});
  if (!AnyNegative(inputs) && !AnyNegative(outputs)) return {};
  const Node& scan = c.node();
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = c[scan.num_inputs() - inputs.size() + i].Axis(inputs[i]);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = Expr(c, &scan.output(scan.num_outputs() - outputs.size() + i)).Axis(outputs[i]);
  }
  return c.Rebuild(c.operands(), {{"scan_input_axes", inputs.empty() ? Attribute() : inputs},
                                  {"scan_output_axes", outputs.empty() ? Attribute() : outputs}});
}

// Concat<axis=-1> -> Concat<axis=2>
Exprs AxesFromFront(Change& c) {
  if (c.Is(kScan)) return ScanAxesFromFront(c);
  const Expr x = c[0];
  if (c.Is(kSlice)) {
    const std::optional<Shape> axes = c[3].ints();
    if (!c[3] || (axes && !AnyNegative(*axes))) return {};
    return c.Rebuild({x, c[1], c[2], c[3] % x.Rank().CastLike(c[3]), c[4]});
  }
  if (const int64_t axis = c.IntOr("axis", 0); axis < 0) {
    return c.Rebuild(c.operands(), {{"axis", x.Axis(axis)}});
  }
  Shape axes = c.IntsOr("axes", {});
  // Older runtimes also expect them in order.
  if (!AnyNegative(axes) && std::ranges::is_sorted(axes)) return {};
  for (int64_t& axis : axes) axis = x.Axis(axis, c.Is(kUnsqueeze) ? std::ssize(axes) : 0);
  std::ranges::sort(axes);
  return c.Rebuild({x}, {{"axes", axes}});
}

// Gather(x, i) -> Gather(x, i mod size)
Exprs IndicesFromFront(Change& c) {
  const Expr indices = c.Is(kGather) ? c[1] : c[0];
  const Tensor known = indices.known();
  const bool may_be_negative =
      !known || std::ranges::any_of(known.ToDoubles(), [](double index) { return index < 0; });
  if (c.Is(kGather)) {
    if (!may_be_negative) return {};
    return c.Rebuild({c[0], FromFront(indices, c[0].Size(c.IntOr("axis", 0)))});
  }
  const int64_t axis = c.IntOr("axis", -1);
  if (!may_be_negative && axis >= -1) return {};
  // An index that is out of range is no error here, and must stay out.
  const Expr given = indices.Cast(kInt64);
  const Expr wrapped = given + c[1].Scalar().Cast(kInt64);
  return c.Rebuild(
      {Where((given < 0) & (wrapped > -1), wrapped, given).CastLike(indices), c[1], c[2]},
      {{"axis", axis == -1 ? axis : indices.Axis(axis, 1)}});
}

// Shape<start=1>(x) -> Slice(Shape(x), 1)
Exprs ShapeBounds(Change& c) {
  if (!c.Has("start") && !c.Has("end")) return {};
  return {c[0].Sizes(c.IntOr("start", 0), c.IntOr("end", kLastIndex))};
}

Exprs GemmZeroBias(Change& c) {
  return c[2] ? Exprs() : c.Rebuild({c[0], c[1], c[0].Like(0).Unsqueeze({0})}, {{"beta", {}}});
}

// Before opset 11, Clip's bounds are attributes of float32, which default to the ends of that type.
// As operands they default to the ends of their own type. ONNX Runtime clips only float32 before
// opset 12, and float16 by way of it.
Exprs ClipBounds(Change& c) {
  const Expr x = c[0];
  const double widest = LargestFloat(kFloat32);
  if (c.step() == 11 && c.is_up()) {
    const auto bound = [&](std::string_view name, double fallback) {
      return c.Has(name) || !x.Is(kFloat32) ? x.Like(c.FloatOr(name, fallback)) : Expr();
    };
    if (x.Is(kFloat32) && !c.Has("min") && !c.Has("max")) return {};
    return c.Rebuild({x, bound("min", -widest), bound("max", widest)}, {{"min", {}}, {"max", {}}});
  }
  if (c.step() == 12 && !(c[1] && c[2]) && x.element() == kFloat16) {
    const double end = c.is_up() ? kInfinite : LargestFloat(kFloat16);
    return c.Rebuild({x, c[1] ? c[1] : x.Like(-end), c[2] ? c[2] : x.Like(end)});
  }
  if (c.is_up() || (c.step() == 12 && !x.is_integer() && !x.Is(kFloat64))) return {};
  const auto attribute = [](const Expr& bound) {
    return bound ? Attribute(*bound.number()) : Attribute();
  };
  // ONNX Runtime refuses attributes that are the wrong way round.
  const bool is_ordered = c[1].number().value_or(-widest) <= c[2].number().value_or(widest);
  if (c.step() == 11 && !x.Is(kFloat64) && is_ordered && (!c[1] || c[1].number()) &&
      (!c[2] || c[2].number())) {
    return c.Rebuild({x}, {{"min", attribute(c[1])}, {"max", attribute(c[2])}});
  }
  const auto bound = [&](size_t index, double sign) {
    if (c[index]) return c[index].Scalar();
    return x.is_integer() ? Expr() : x.Like(sign * LargestFloat(x.element()));
  };
  const Expr low = bound(1, -1);
  const Expr high = bound(2, 1);
  const Expr raised = low ? Max(x, low) : x;
  return {high ? Min(raised, high) : raised};
}

// Since opset 14 the batch may come first.
Exprs RecurrentLayout(Change& c) {
  if (!c.Flag("layout")) return c.Without({"layout"});
  constexpr size_t kBatchedInputs[] = {0, 5, 6};
  Exprs inputs = c.operands();
  for (const size_t index : kBatchedInputs) {
    if (c[index]) inputs[index] = inputs[index].Transpose({1, 0, 2});
  }
  Exprs results = c.Rebuild(inputs, {{"layout", {}}});
  for (size_t i = 0; i < results.size(); ++i) {
    if (c.IsUsed(i)) results[i] = results[i].Transpose(i == 0 ? Shape{2, 0, 1, 3} : Shape{1, 0, 2});
    if (!c.IsUsed(i)) results[i] = {};
  }
  return results;
}

}  // namespace

void AddArgumentRules(RuleSet& rules) {
  AddRule(rules, "argument-to-operand", ArgumentToOperand);
  AddRule(rules, "axes-from-front", AxesFromFront);
  AddRule(rules, "indices-from-front", IndicesFromFront);
  AddRule(rules, "shape-bounds", ShapeBounds);
  AddRule(rules, "gemm-zero-bias", GemmZeroBias);
  AddRule(rules, "clip-bounds", ClipBounds);
  AddRule(rules, "recurrent-layout", RecurrentLayout);
}

}  // namespace tenon::onnx::opsets
