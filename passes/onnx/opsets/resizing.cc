// Upsample and Resize. Where the standard leaves the coordinates or their rounding open, as it does
// before opset 11, they are those of ONNX Runtime.

#include <algorithm>
#include <cmath>

#include "passes/onnx/opsets/change.h"
#include "passes/onnx/opsets/interpolation.h"

namespace tenon::onnx::opsets {
namespace {

constexpr std::string_view kCoordinates = "coordinate_transformation_mode";

bool IsGiven(const Expr& operand) { return operand && operand.type().num_elements() != 0; }
bool IsNearest(const Change& c) { return c.StringOr("mode", "nearest") == "nearest"; }
bool IsEarlyResize(const Change& c) { return VersionOf(c.node()) < 11; }

// Their results are truncated, so that the last bit of a weight shows.
bool InterpolatesIntegers(Change& c) { return !IsNearest(c) && IsInteger(c[0].element()); }

// Whether no scale can be below 1, or above.
bool NeverShrinks(const Expr& scales) {
  if (const Node* max = scales ? scales.value()->ProducedBy(kMax) : nullptr) {
    if (Expr(scales.site(), max->optional_input(1)).number() >= 1) return true;
  }
  return scales.known() &&
         std::ranges::all_of(scales.known().ToDoubles(), [](double s) { return s >= 1; });
}
bool NeverGrows(const Expr& scales) {
  return scales.known() &&
         std::ranges::all_of(scales.known().ToDoubles(), [](double s) { return s <= 1; });
}

// Vectors of one element: the lengths as int64, and the scale as float32.
struct Stretch {
  int64_t axis;
  Expr from;
  Expr to;
  Expr scale;
};

// Exporters join the constant scales of batch and channel to the computed ones.
Expr ScaleAt(const Expr& scales, int64_t index) {
  const Node* concat = scales.value()->ProducedBy(kConcat);
  const Expr first(scales.site(), concat != nullptr ? concat->input_slot(0) : nullptr);
  return (first.known() && index < first.known().size() ? first : scales).At(index);
}

std::vector<Stretch> StretchesOf(Change& c) {
  const Expr x = c[0];
  const Expr sizes = c[3];
  const Expr scales = c[IsEarlyResize(c) ? 1 : 2];
  if (!IsGiven(sizes) && !IsGiven(scales)) Refuse("it has neither scales nor sizes");
  const Expr& list = IsGiven(sizes) ? sizes : scales;
  if (list.has_rank() && list.rank() != 1) Refuse("its scales or sizes are no list");
  const Dim count = list.dim(0);
  const Shape axes =
      c.Has("axes") ? c.IntsOr("axes", {}) : Span(0, count.is_number() ? count.number() : x.rank());
  const std::string_view policy =
      IsGiven(sizes) ? c.StringOr("keep_aspect_ratio_policy", "stretch") : "stretch";
  const std::optional<Contents> wanted = IsGiven(sizes) ? sizes.contents() : std::nullopt;
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (policy == "stretch" && wanted && wanted->at(i) == x.dim(axes[i])) continue;
    Stretch stretch{.axis = x.Axis(axes[i]), .from = x.Size(axes[i])};
    if (IsGiven(sizes)) {
      stretch.to = sizes.At(i);
      stretch.scale = stretch.to.Cast(kFloat32) / stretch.from.Cast(kFloat32);
    } else {
      stretch.scale = ScaleAt(scales, i);
      stretch.to = (stretch.scale * stretch.from.Cast(kFloat32)).Cast(kInt64);
      if (stretch.scale.number() == 1) continue;
    }
    stretches.push_back(stretch);
  }
  if (policy == "stretch") return stretches;
  Expr scale = stretches.at(0).scale;
  for (size_t i = 1; i < stretches.size(); ++i) {
    scale = scale.Op(policy == "not_larger" ? kMin : kMax, {stretches[i].scale});
  }
  for (Stretch& stretch : stretches) {
    stretch.scale = scale;
    stretch.to = (scale * stretch.from.Cast(kFloat32) + 0.5).Cast(kInt64);
  }
  return stretches;
}

// Where each element of the result lies in the operand. In float32 and in the runtime's order,
// since which neighbour is nearest often hangs on the last bit.
Expr SourcePositions(const Change& c, const Stretch& stretch) {
  const std::string_view mode =
      c.StringOr(kCoordinates, IsEarlyResize(c) ? "asymmetric" : "half_pixel");
  const Expr i = stretch.to.Iota().Cast(kFloat32);
  const Expr from = stretch.from.Cast(kFloat32);
  const Expr to = stretch.to.Cast(kFloat32);
  const Expr& scale = stretch.scale;
  if (mode == "asymmetric") return i / scale;
  if (mode == "align_corners") return i * (from - 1) / Max(to - 1, 1);
  if (mode == "tf_half_pixel_for_nn") return Where(Equal(scale, 1), i, (i + 0.5) / scale);
  if (mode == "half_pixel_symmetric") {
    const Expr offset = from / 2 * (1 - to / (scale * from));
    return (offset.Cast(kFloat64) + (i.Cast(kFloat64) + 0.5) / scale.Cast(kFloat64) - 0.5)
        .Cast(kFloat32);
  }
  const Expr centred = (i + 0.5) / scale - 0.5;
  if (mode == "pytorch_half_pixel") return Where(to > 1, centred, i);
  if (mode != "half_pixel") Refuse("opset ", c.opset(), " cannot spell this use of ", mode);
  return centred;
}

Expr NearestPositions(const Change& c, const Stretch& stretch, const Expr& source) {
  if (IsEarlyResize(c)) return Where(stretch.scale < 1, source.Op(kCeil), source.Op(kFloor));
  const std::string_view mode = c.StringOr("nearest_mode", "round_prefer_floor");
  if (mode == "floor" || mode == "ceil") return source.Op(mode == "floor" ? kFloor : kCeil);
  const Expr below = source.Op(kFloor);
  const Expr fraction = source - below;
  return below + (mode == "round_prefer_ceil" ? ~(fraction < 0.5) : fraction > 0.5).CastLike(below);
}

// Whether the result has the operand's shape. The runtime then copies, whatever the scales are.
Expr KeepsShape(const std::vector<Stretch>& stretches) {
  Expr keeps;
  for (const Stretch& stretch : stretches) {
    const double scale = stretch.scale.number().value_or(1);
    if (scale < 1 || scale >= 2) return {};
    const Expr is_same = Equal(stretch.from, stretch.to);
    keeps = keeps ? keeps & is_same : is_same;
  }
  return keeps;
}

// Any Resize, one axis after another: gathers each element's neighbours, and sums them by weight.
Exprs ResizeByGathering(Change& c) {
  Expr x = c[0];
  if (InterpolatesIntegers(c)) Refuse("opset ", c.opset(), " cannot interpolate integers so");
  if (!IsNearest(c) && !x.Is(kFloat64)) x = x.Cast(kFloat32);
  const bool is_cubic = c.StringOr("mode", "") == "cubic";
  const std::vector<Stretch> stretches = StretchesOf(c);
  const Expr copies =
      IsGiven(c[3]) && !c.Has("keep_aspect_ratio_policy") ? Expr() : KeepsShape(stretches);
  for (const Stretch& stretch : stretches) {
    Expr source = SourcePositions(c, stretch);
    if (copies) source = Where(copies, stretch.to.Iota().Cast(kFloat32), source);
    const auto inside = [&](const Expr& positions) {
      return Min(Max(positions, 0), stretch.from - 1);
    };
    if (IsNearest(c)) {
      x = x.Gather(stretch.axis, inside(NearestPositions(c, stretch, source).Cast(kInt64)));
      continue;
    }
    auto [positions, weights] =
        NeighboursOf(source.CastLike(x),
                     is_cubic ? std::optional(c.FloatOr("cubic_coeff_a", -0.75)) : std::nullopt,
                     c.Flag("antialias") ? Min(stretch.scale, 1).CastLike(x) : Expr());
    const Expr clamped = inside(positions);
    if (c.Flag("exclude_outside")) weights = weights * Equal(clamped, positions).CastLike(weights);
    if (c.Flag("exclude_outside") || c.Flag("antialias"))
      weights = weights / weights.Reduce(kReduceSum, {1});
    x = (x.Gather(stretch.axis, clamped) * weights.Trailing(c[0].rank() - 1 - stretch.axis))
            .Reduce(kReduceSum, {stretch.axis + 1}, false);
  }
  return {x.CastLike(c[0])};
}

Exprs UpsampleScales(Change& c) {
  const Tensor scales = c[1].known();
  if (!scales) Refuse("before opset 9, its scales must be constants");
  return c.Rebuild({c[0]}, {{"scales", scales.ToDoubles()}});
}

// Its scales are at least 1. The Max says so to the next step, which rounds by them.
Exprs UpsampleAsResize(Change& c) {
  return c.RebuildAs(kResize, {c[0], IsNearest(c) && !c[1].known() ? Max(c[1], 1) : c[1]}, {});
}

Exprs ResizeAsUpsample(Change& c) {
  return NeverShrinks(c[1]) ? c.RebuildAs(kUpsample, c.operands(), {}) : ResizeByGathering(c);
}

// Before opset 11 the coordinates are asymmetric, and round down where an axis grows and up where
// it shrinks.
Exprs ResizeNameCoordinates(Change& c) {
  const Expr scales = c[1];
  const auto resize = [&](const Attribute& rounding) {
    return c.Rebuild({c[0], c.Constant(Tensor::Vector(std::vector<float>())), scales},
                     {{kCoordinates, "asymmetric"}, {"nearest_mode", rounding}});
  };
  if (!IsNearest(c)) return resize({});
  if (NeverShrinks(scales)) return resize("floor");
  if (NeverGrows(scales)) return resize("ceil");
  // One Resize for each way would not do: the runtime only copies if the shape stays.
  return ResizeByGathering(c);
}

// The scales of a Resize, if they are given or its sizes are whole multiples.
Expr PlainScales(Change& c) {
  if (!IsGiven(c[3])) return c[2];
  const std::optional<Contents> sizes = c[3].contents();
  std::vector<float> scales;
  for (int64_t i = 0; sizes && i < std::ssize(*sizes); ++i) {
    const std::optional<Dim> times = ExactDiv((*sizes)[i], c[0].dim(i));
    if (!times || !times->is_number()) return {};
    scales.push_back(static_cast<float>(times->number()));
  }
  return sizes ? c.Constant(Tensor::Vector(scales)) : Expr();
}

Exprs ResizeFixedCoordinates(Change& c) {
  const Expr scales = PlainScales(c);
  const std::string_view rounding = c.StringOr("nearest_mode", "");
  const bool rounds_alike = IsNearest(c) ? (rounding == "floor" && NeverShrinks(scales)) ||
                                               (rounding == "ceil" && NeverGrows(scales))
                                         : c.StringOr("mode", "") == "linear";
  if (!scales || !rounds_alike || c.StringOr(kCoordinates, "") != "asymmetric") {
    return ResizeByGathering(c);
  }
  return c.Rebuild({c[0], scales}, {{kCoordinates, {}},
                                    {"cubic_coeff_a", {}},
                                    {"exclude_outside", {}},
                                    {"extrapolation_value", {}},
                                    {"nearest_mode", {}}});
}

// Opset 13 leaves unused operands out, and has no tf_half_pixel_for_nn.
Exprs ResizeOptionalOperands(Change& c) {
  const auto given = [&](size_t index) { return IsGiven(c[index]) ? c[index] : Expr(); };
  const Exprs inputs = {c[0], given(1), given(2), given(3)};
  if (!inputs[2] && !inputs[3]) Refuse("it has neither scales nor sizes");
  if (inputs[2] && inputs[3]) Refuse("one of its scales and sizes must be known to be empty");
  if (c.StringOr(kCoordinates, "") != "tf_half_pixel_for_nn") return c.Rebuild(inputs);
  if (!IsNearest(c) || c.StringOr("nearest_mode", "") != "floor") return ResizeByGathering(c);
  return c.Rebuild(inputs, {{kCoordinates, "half_pixel"}, {"nearest_mode", "round_prefer_ceil"}});
}

Exprs ResizeEmptyOperands(Change& c) {
  if (c[1] && c[2]) return {};
  const Expr empty = c.Constant(Tensor::Vector(std::vector<float>()));
  return c.Rebuild({c[0], c[1] ? c[1] : empty, c[2] ? c[2] : empty, c[3]});
}

// Opset 18 brought `axes`, `antialias` and `keep_aspect_ratio_policy`.
Exprs ResizeAxes(Change& c) {
  if ((c.Flag("antialias") && !IsNearest(c) &&
       (IsGiven(c[3]) || !NeverShrinks(c[2]) || InterpolatesIntegers(c))) ||
      (IsGiven(c[3]) && c.StringOr("keep_aspect_ratio_policy", "stretch") != "stretch")) {
    return ResizeByGathering(c);
  }
  // Only a cubic filter still reaches outside, and ONNX Runtime refuses the flag for another.
  const bool excludes = c.Flag("exclude_outside");
  const Attribute exclusion = excludes && c.StringOr("mode", "") == "cubic" ? 1 : Attribute();
  if (!c.Has("axes")) {
    return excludes && exclusion.is_null()
               ? c.Without({"antialias", "exclude_outside", "keep_aspect_ratio_policy"})
               : c.Without({"antialias", "keep_aspect_ratio_policy"});
  }
  const Expr x = c[0];
  const Expr axes = c.Ints(c.IntsOr("axes", {})) % x.Rank();
  const auto spread = [&](const Expr& given, const Expr& others) {
    return others.Op(kScatterElements, {axes, given});
  };
  const auto filled = [&](const Expr& like, double value) {
    return like.Like(value).Expand({x.Rank()});
  };
  Expr roi;
  if (IsGiven(c[1]) && c.StringOr(kCoordinates, "") == "tf_crop_and_resize") {
    const auto count = std::ssize(c.IntsOr("axes", {}));
    roi = Concat({spread(c[1].Slice(0, 0, count), filled(c[1], 0)),
                  spread(c[1].Slice(0, count, kLastIndex), filled(c[1], 1))});
  }
  return c.Rebuild({x, roi, IsGiven(c[2]) ? spread(c[2], filled(c[2], 1)) : Expr(),
                    IsGiven(c[3]) ? spread(c[3], x.Sizes()) : Expr()},
                   {{"axes", {}},
                    {"antialias", {}},
                    {"exclude_outside", exclusion},
                    {"keep_aspect_ratio_policy", {}}});
}

// It differs from half_pixel only where a scale gives no whole length, and in the last bit.
Exprs ResizeSymmetric(Change& c) {
  if (c.StringOr(kCoordinates, "") != "half_pixel_symmetric") return {};
  const Tensor scales = IsGiven(c[2]) ? c[2].known() : Tensor();
  const auto is_whole = [](double scale) { return scale == std::floor(scale); };
  if (!scales || !std::ranges::all_of(scales.ToDoubles(), is_whole) || InterpolatesIntegers(c)) {
    return ResizeByGathering(c);
  }
  return c.Rebuild(c.operands(), {{kCoordinates, "half_pixel"}});
}

}  // namespace

void AddResizingRules(RuleSet& rules) {
  AddRule(rules, "upsample-scales", UpsampleScales);
  AddRule(rules, "upsample-as-resize", UpsampleAsResize);
  AddRule(rules, "resize-as-upsample", ResizeAsUpsample);
  AddRule(rules, "resize-name-coordinates", ResizeNameCoordinates);
  AddRule(rules, "resize-fixed-coordinates", ResizeFixedCoordinates);
  AddRule(rules, "resize-optional-operands", ResizeOptionalOperands);
  AddRule(rules, "resize-empty-operands", ResizeEmptyOperands);
  AddRule(rules, "resize-axes", ResizeAxes);
  AddRule(rules, "resize-symmetric", ResizeSymmetric);
}

}  // namespace tenon::onnx::opsets
