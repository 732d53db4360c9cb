// Operators as they were before opset 7, and experiments of that time.

#include <absl/strings/ascii.h>

#include <algorithm>
#include <cmath>

#include "passes/onnx/opsets/change.h"

namespace tenon::onnx::opsets {
namespace {

// The second operand lined up with the first from `axis` on, and not at the end.
Exprs EarlyBroadcast(Change& c) {
  Expr b = c[1];
  if (c.Is(kPRelu)) {
    if (b.type().num_elements() != 1 && b.rank() == 1)
      b = b.Trailing(std::max<int64_t>(c[0].rank() - 2, 0));
  } else if (c.Flag("broadcast") && c.Has("axis") && b.type().num_elements() != 1) {
    b = b.Trailing(c[0].rank() - c[0].Axis(c.IntOr("axis", 0)) - b.rank());
  }
  return c.Rebuild({c[0], b}, {{"axis", {}}, {"broadcast", {}}, {"consumed_inputs", {}}});
}

// TensorProto's names, in the order of their numbers.
int64_t NumberOfTypeName(std::string_view name) {
  constexpr std::string_view kNames[] = {"FLOAT",  "UINT8",  "INT8",   "UINT16", "INT16",
                                         "INT32",  "INT64",  "STRING", "BOOL",   "FLOAT16",
                                         "DOUBLE", "UINT32", "UINT64"};
  const auto* found = std::ranges::find(kNames, absl::AsciiStrToUpper(name));
  if (found == std::end(kNames)) Refuse("there is no element type ", Named(name));
  return found - kNames + 1;
}

Exprs EarlyAttributes(Change& c) {
  const int64_t version = VersionOf(c.node());
  std::vector<NamedAttribute> changes = {
      {"broadcast", {}}, {"consumed_inputs", {}}, {"is_test", {}}, {"output_sequence", {}}};
  Exprs inputs = c.operands();
  if (c.Is(kTile) && version < 6) Refuse("Tile had another meaning before opset 6");
  if (c.Is(kCast) && version < 6) changes.push_back({"to", NumberOfTypeName(c.StringOr("to", ""))});
  if (c.Is(kConcat) && version < 4) changes.push_back({"axis", c.IntOr("axis", 1)});
  if (c.Is(kSelu) && version < 6) {
    changes.insert(changes.end(), {{"alpha", c.FloatOr("alpha", 1.6732F)},
                                   {"gamma", c.FloatOr("gamma", 1.0507F)}});
  }
  if (c.Is(kPad) && version < 2) {
    changes.insert(changes.end(), {{"paddings", {}}, {"pads", c.IntsOr("paddings", {})}});
  }
  if ((c.Is(kLpPool) || c.Is(kGlobalLpPool)) && version < 2) {
    const double p = c.FloatOr("p", 2);
    if (!(p >= 1 && p < 0x1p62) || std::floor(p) != p)
      Refuse("since opset 2, its p is a whole number");
    changes.push_back({"p", static_cast<int64_t>(p)});
  }
  if (c.Is(kSplit) && c[1]) {
    const Tensor sizes = c[1].known();
    if (!sizes) Refuse("its sizes are not constant");
    changes.push_back({"split", c[1].Cast(kInt64).known().ToInts()});
    inputs.pop_back();
  }
  if (c.Is(kUpsample)) {
    const std::vector<double> scales = {1, 1, c.FloatOr("height_scale", 1),
                                        c.FloatOr("width_scale", 1)};
    changes.insert(changes.end(), {{"height_scale", {}}, {"width_scale", {}}, {"scales", scales}});
    if (c.StringOr("mode", "") == "bilinear") changes.push_back({"mode", "linear"});
  }
  return c.Rebuild(inputs, changes);
}

Exprs WithdrawnOperator(Change& c) {
  if (c.node().num_outputs() != 1) Refuse("it has more than one output");
  const Expr x = c[0];
  if (c.Is("DynamicSlice")) return {x.Op(kSlice, {c[1], c[2], c[3]})};
  if (c.Is("Scale")) return {x * c.FloatOr("scale", 1)};
  if (c.Is("ImageScaler")) {
    const std::vector<double> bias =
        c.Has("bias") ? c.node().attribute("bias").AsFloats() : std::vector{0.0};
    return {x * c.FloatOr("scale", 1) +
            c.Constant(Tensor::FromDoubles(x.element(), {std::ssize(bias), 1, 1}, bias))};
  }
  if (c.Is("Crop")) {
    const Shape border = c.IntsOr("border", {});
    if (border.size() != 4) Refuse("its border must have four numbers");
    const Shape sizes = c.IntsOr("scale", {0, 0});
    if (sizes.size() != 2) Refuse("its scale must have two numbers");
    if (std::min(std::ranges::min(border), std::ranges::min(sizes)) < 0) {
      Refuse("its border or scale is negative");
    }
    const Expr starts = c.Ints({border[1], border[0]});
    const Expr ends =
        c.Has("scale") ? starts + c.Ints(sizes) : x.Sizes(2, 4) - c.Ints({border[3], border[2]});
    return {x.Op(kSlice, {starts, ends, c.Ints({2, 3})})};
  }
  const double alpha = c.FloatOr("alpha", 1);
  if (c.Is("Affine")) return {x * alpha + c.FloatOr("beta", 0)};
  return {(x * c.FloatOr("beta", 1)).Op(c.Is("ScaledTanh") ? kTanh : kSoftplus) * alpha};
}

}  // namespace

void AddEarlyOpsetRules(RuleSet& rules) {
  AddRule(rules, "early-broadcast", EarlyBroadcast);
  AddRule(rules, "early-attributes", EarlyAttributes);
  AddRule(rules, "withdrawn-operator", WithdrawnOperator);
}

}  // namespace tenon::onnx::opsets
