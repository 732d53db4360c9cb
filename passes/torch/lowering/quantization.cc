// Fake quantization, quantized tensors, and the operators that PT2E writes.

#include <algorithm>
#include <utility>

#include "passes/torch/lowering/quantization_grid.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

LevelRange GivenLevelRange(const Call& c) {
  const LevelRange range{c.Int("quant_min"), c.Int("quant_max")};
  Require(range.low <= range.high && LevelRange::Of(kInt32).Holds(range),
          "its range is empty, or past 32 bits");
  return range;
}

Expr NoZeroPoints(const Expr& scales) {
  return scales.Constant(Tensor::Vector(std::vector<int32_t>(scales.static_size(0))));
}

// As the arguments have it, per tensor or along `axis`.
QuantizationGrid GivenGrid(const Call& c) {
  const bool has_axis = c.signature().Position("axis").has_value();
  const auto shaped = [&](const Expr& x) { return has_axis ? x.Flat() : x.Scalar(); };
  const Expr scale = shaped(c["scale|scales"]);
  constexpr Arg kZero("zero_point|zero_points");
  return {scale, c.Has(kZero) ? shaped(c[kZero]) : NoZeroPoints(scale),
          has_axis ? std::optional(c.Int("axis")) : std::nullopt};
}

// ATen's kernels round the scale to float32 before they invert it.
QuantizationGrid AtenGrid(const Call& c) {
  QuantizationGrid grid = GivenGrid(c);
  grid.scale = grid.scale.Cast(kFloat32);
  return grid;
}

Expr IsInLevelRange(const Expr& levels, const LevelRange& range) {
  return LessOrEqual(levels.Like(static_cast<double>(range.low)), levels) &
         LessOrEqual(levels, levels.Like(static_cast<double>(range.high)));
}

// The result, and the mask of the elements that were not clamped.
Exprs FakeQuantized(const Expr& x, const QuantizationGrid& grid, const LevelRange& range) {
  return {grid.FakeQuantize(x, range), IsInLevelRange(grid.Levels(x), range)};
}

Exprs Unquantized(const Expr& x) { return {x, x.Constant(Tensor::Scalar(true)).Fill(x.ShapeOf())}; }

// A zero point that is a float is added before the rounding, in one fused step.
Exprs FakeQuantizedOffGrid(const Expr& x, const QuantizationGrid& grid, const LevelRange& range) {
  const int64_t rest = x.rank() - 1 - x.Axis(grid.axis.value_or(0));
  const auto wide = [&](const Expr& operand) { return operand.Cast(kFloat64).Trailing(rest); };
  const Expr sum =
      x.Cast(kFloat64) * wide(InverseOfScale(grid.scale, kFloat32)) + wide(grid.zero_point);
  const Expr levels = sum.Cast(kFloat32).Op(kRound);
  return {grid.Dequantize(WithinRange(levels, range), kFloat32).Cast(x.element()),
          IsInLevelRange(levels, range)};
}

Exprs FakeQuantization(Call& c) {
  const Expr x = c["self"];
  const LevelRange range = GivenLevelRange(c);
  QuantizationGrid grid = AtenGrid(c);
  if (c.name().starts_with("_fake_quantize_learnable")) {
    grid.zero_point = WithinRange(grid.zero_point.Cast(kFloat32).Op(kRound), range).Cast(kInt32);
  } else if (grid.axis && grid.zero_point.is_float() && c.name() != "fake_quant_per_channel") {
    return FakeQuantizedOffGrid(x, grid, range);
  } else if (grid.zero_point.is_float()) {
    grid.zero_point = grid.zero_point.Cast(kInt32);
  }
  if (!c.Has("fake_quant_enabled")) return FakeQuantized(x, grid, range);
  const Expr is_on = c.As("fake_quant_enabled", kBool).Scalar();
  if (is_on.integer() == 0) return Unquantized(x);
  const Exprs results = FakeQuantized(x, grid, range);
  return is_on.integer() ? results : Exprs{Where(is_on, results[0], x), results[1] | Not(is_on)};
}

// It chooses its grid anew from what it has seen, whatever `scale` holds.
Exprs FusedObserver(Call& c) {
  Require(c.Int("observer_on") == 0,
          "its observer is on, so each run would change the model; apply "
          "torch.ao.quantization.disable_observer first");
  Exprs state = {c["running_min"], c["running_max"], c["scale"], c["zero_point"]};
  Exprs results = Unquantized(c["self"]);
  if (c.Bool("fake_quant_on")) {
    const LevelRange range = GivenLevelRange(c);
    QuantizationGrid grid = ObservedGrid(state[0], state[1], range, c.Bool("symmetric_quant"));
    state[2] = grid.scale;
    state[3] = grid.zero_point.Cast(state[3].element());
    if (c.Bool("per_row_fake_quant")) {
      grid.axis = c.Int("ch_axis");
    } else {
      grid = {grid.scale.Scalar(), grid.zero_point.Scalar()};
    }
    results = FakeQuantized(c["self"], grid, range);
  }
  results.insert(results.end(), state.begin(), state.end());
  return results;
}

Expr ToQuantizedTensor(Call& c) {
  // PyTorch's numbers for qint8, quint8 and qint32.
  constexpr std::pair<int64_t, ElementType> kStorages[] = {{12, kInt8}, {13, kUInt8}, {14, kInt32}};
  const auto* found =
      std::ranges::find(kStorages, c.Int("dtype"), &std::pair<int64_t, ElementType>::first);
  Require(found != std::end(kStorages), "its dtype must be qint8, quint8 or qint32");
  QuantizationGrid grid = AtenGrid(c);
  Require(!grid.axis || !grid.zero_point.is_float(), "its zero points must be integers");
  if (grid.zero_point.is_float()) grid.zero_point = grid.zero_point.Cast(kInt64);
  const Expr levels = grid.Quantize(c["self"], LevelRange::Of(found->second), found->second);
  Node& node = c.builder().Create(kQuantizedTensor,
                                  {levels.value(), grid.scale.value(), grid.zero_point.value()}, {},
                                  levels.type().WithElementType(kUnknown));
  if (grid.axis) node.SetAttribute("axis", *grid.axis);
  return {c.builder(), node.output()};
}

Expr FromQuantizedTensor(Call& c) {
  const Node* node = c.Raw(0).ProducedBy(kQuantizedTensor);
  if (node == nullptr) {
    const Expr x = c[0];
    Require(c.name() == "dequantize", "its operand is not quantized");
    return x.Cast(kFloat32);
  }
  const auto operand = [&](size_t i) { return Expr(c.builder(), node->input(i)); };
  if (c.name() == "int_repr") return operand(0);
  QuantizationGrid grid{operand(1), operand(2)};
  if (node->FindAttribute("axis") != nullptr) grid.axis = node->IntOr("axis", 0);
  return grid.Dequantize(operand(0), kFloat32);
}

Expr DecomposedQuantization(Call& c) {
  QuantizationGrid grid = GivenGrid(c);
  if (grid.axis) grid.precision = Opmath(grid.scale.element());
  return grid.Quantize(c["input"], GivenLevelRange(c), c.Dtype("dtype", kUnknown));
}

// With tensors of zero points, PyTorch subtracts in their common type, where the result may wrap.
Expr LessZeroPoints(const Expr& levels, const Expr& zero_points) {
  const ElementType type = PromoteTypes(levels.element(), zero_points.element());
  const ElementType wide = IsFloat(type) ? type : kInt64;
  return (levels.Cast(wide) - zero_points.Cast(wide)).Cast(type);
}

Expr DequantizedByTensors(const Expr& levels, QuantizationGrid grid, ElementType type) {
  if (!grid.axis || BitWidth(PromoteTypes(levels.element(), grid.zero_point.element())) >= 32) {
    return grid.Dequantize(levels, type);
  }
  const Tensor* zeros = grid.zero_point.value()->constant_tensor();
  if (zeros != nullptr && std::ranges::count(zeros->ToDoubles(), 0) == zeros->size()) {
    return grid.Dequantize(levels, type);
  }
  const int64_t rest = levels.rank() - 1 - levels.Axis(*grid.axis);
  const Expr steps = LessZeroPoints(levels, grid.zero_point.Trailing(rest));
  grid.zero_point = NoZeroPoints(grid.scale);
  return grid.Dequantize(steps, type);
}

// Here the zero point is added before the rounding. The operands broadcast.
Expr QuantizedInParts(Call& c, const Expr& x, const Expr& scales, const Expr& zero_points) {
  const ElementType type = PromoteTypes(x.element(), scales.element());
  const Expr steps = x.Cast(type) * InverseOfScale(scales, scales.element()).Cast(type);
  const ElementType sum = PromoteTypes(type, zero_points.element());
  const Expr levels = (steps.Cast(sum) + zero_points.Cast(sum)).Widened().Op(kRound);
  return WithinRange(levels, GivenLevelRange(c)).Cast(c.Dtype("dtype", kUnknown));
}

// A row for each group.
Expr InGroups(const Call& c) {
  const Expr groups = c["scales"].Count(Sequential(c["scales"].rank()));
  return c["input"].Reshape({groups, groups.Ints({-1})});
}

// The extremes of each token or of all, and 0.
Exprs ExtremesWithZero(const Expr& x, bool per_token) {
  const Shape axes = per_token ? Shape{-1} : Shape{};
  return {Minimum(Extreme(x, false, axes, per_token), x.Like(0)),
          Maximum(Extreme(x, true, axes, per_token), x.Like(0))};
}

Exprs ChooseForTensor(Call& c) {
  const LevelRange range = GivenLevelRange(c);
  const auto steps = static_cast<double>(range.high - range.low);
  const Exprs ends = ExtremesWithZero(c["input"], false);
  const bool is_symmetric = c.name() == "choose_qparams_symmetric";
  const Expr step =
      is_symmetric ? Maximum(ends[0].Op(kNeg), ends[1]) / (steps / 2) : (ends[1] - ends[0]) / steps;
  const Expr scale = Maximum(step.Cast(kFloat32).Single(), c.As("eps", kFloat32));
  const int64_t middle = c.Dtype("dtype", kUnknown) == kUInt8 ? 128 : 0;
  const Expr zero = static_cast<double>(range.low) - (ends[0].Cast(kFloat32) / scale).Op(kRound);
  return {scale.Cast(kFloat64),
          is_symmetric ? scale.Ints({middle}) : WithinRange(zero, range).Cast(kInt64)};
}

Exprs ChooseForTokens(Call& c) {
  const LevelRange range = LevelRange::Of(kInt8);
  const auto low = static_cast<double>(range.low);
  const auto high = static_cast<double>(range.high);
  if (c.name() == "choose_qparams_per_token") {
    Expr peak = Extreme(Abs(c["input"]), true, {-1}, true);
    if (peak.element() == kFloat16) peak = peak.Widened();
    const Expr scale = Maximum(peak, peak.Like(1e-5)) / high;
    return {scale, scale.Like(0).Fill(scale.ShapeOf())};
  }
  const Exprs ends = ExtremesWithZero(c["input"], true);
  const Expr scale = Maximum((ends[1] - ends[0]) / (high - low),
                             ends[0].Like(std::numeric_limits<float>::epsilon()));
  const Expr below = ends[0] / scale;
  const Expr above = ends[1] / scale;
  const Expr zero =
      Where(Less(scale.Like(0), (below + low) + (above + high)), low - below, high - above);
  return {scale.Cast(kFloat64), WithinRange(zero.Widened().Op(kRound), range).Cast(kInt64)};
}

}  // namespace

void AddQuantization(Lowerings& table) {
  table.Add(
      "fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine_cachemask "
      "fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask "
      "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams "
      "_fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine "
      "quantized_decomposed::fake_quant_per_channel",
      FakeQuantization);
  table.Add("_fused_moving_avg_obs_fq_helper_functional", FusedObserver);
  table.Add("quantize_per_tensor quantize_per_channel", ToQuantizedTensor);
  table.Add("dequantize int_repr", FromQuantizedTensor);

  table.Add("quantized_decomposed::quantize_per_tensor quantized_decomposed::quantize_per_channel",
            DecomposedQuantization);
  table.Add(
      "quantized_decomposed::dequantize_per_tensor quantized_decomposed::dequantize_per_channel",
      [](Call& c) {
        return DequantizedByTensors(c["input"], GivenGrid(c), c.Dtype("out_dtype", kFloat32));
      });
  table.Add("quantized_decomposed::quantize_per_token",
            [](Call& c) { return QuantizedInParts(c, c["input"], c["scales"], c["zero_points"]); });
  table.Add("quantized_decomposed::dequantize_per_token", [](Call& c) {
    const Expr steps = LessZeroPoints(c["input"], c["zero_points"]);
    const ElementType type = PromoteTypes(steps.element(), c["scales"].element());
    return (steps.Cast(type) * c.As("scales", type)).Cast(c.Dtype("output_dtype", kFloat32));
  });
  table.Add("quantized_decomposed::quantize_per_channel_group", [](Call& c) {
    return QuantizedInParts(c, InGroups(c), c["scales"].Flat().Trailing(1),
                            c["zero_points"].Flat().Trailing(1))
        .Reshape(c["input"].ShapeOf());
  });
  table.Add("quantized_decomposed::dequantize_per_channel_group", [](Call& c) {
    const Expr scales = c["scales"].Flat();
    const Expr zeros = c.Has("zero_points") ? c["zero_points"].Flat() : NoZeroPoints(scales);
    return DequantizedByTensors(InGroups(c), {scales, zeros, 0}, c.Dtype("output_dtype", kFloat32))
        .Reshape(c["input"].ShapeOf());
  });
  table.Add("quantized_decomposed::choose_qparams quantized_decomposed::choose_qparams_symmetric",
            ChooseForTensor);
  table.Add(
      "quantized_decomposed::choose_qparams_per_token "
      "quantized_decomposed::choose_qparams_per_token_asymmetric "
      "quantized_decomposed::_choose_qparams_per_token_asymmetric_impl",
      ChooseForTokens);
  table.Add("quantized_decomposed::convert_element_type",
            [](Call& c) { return c.As("input", c.Dtype("dtype", kUnknown)); });
}

}  // namespace tenon::torch
