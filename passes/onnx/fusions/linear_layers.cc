// What Gemm, Conv and their kin can do themselves: add, transpose, scale and pad.

#include <algorithm>
#include <cmath>

#include "passes/onnx/fusions/weight_arithmetic.h"
#include "passes/onnx/rules/rule_support.h"

namespace tenon::onnx::rules {
namespace {

// Gemm on integers is valid, but few runtimes have it.
bool CanBeGemm(const Node& product) {
  return IsIeeeFloat(ElementOf(product.output())) &&
         std::ranges::all_of(product.inputs().ToVector(),
                             [](const Value* operand) { return RankOf(*operand) == 2; });
}

// The operand of a Transpose that swaps the two axes of a matrix and has no other use.
Value* Untransposed(const Value& value) {
  const Node* transpose = SoleProducer(value, kTranspose);
  return transpose != nullptr && PermutationOf(*transpose) == Shape{1, 0} ? &transpose->input()
                                                                          : nullptr;
}

Replacement AbsorbTransposes(Match& m) {
  const Node& product = m.root();
  // A Gemm needs its third operand before opset 11.
  if (product.Is(kMatMul) && (OpsetOf(product) < 11 || !CanBeGemm(product))) return nullptr;
  std::vector<Value*> operands = product.inputs().ToVector();
  std::vector<NamedAttribute> attributes;
  bool found = false;
  for (size_t i = 0; i < 2; ++i) {
    const std::string_view name = i == 0 ? "transA" : "transB";
    Value* plain = Untransposed(*operands[i]);
    if (plain != nullptr) operands[i] = plain;
    if ((product.IntOr(name, 0) != 0) != (plain != nullptr)) attributes.push_back({name, 1});
    found = found || plain != nullptr;
  }
  for (const std::string_view name : {"alpha", "beta"}) {
    if (const Attribute* value = product.FindAttribute(name)) attributes.push_back({name, *value});
  }
  return found ? m.Emit(kGemm, operands, attributes) : nullptr;
}

bool HasPositiveSize(const Match& m, const Value& value, int64_t axis) {
  return RankOf(value) > axis && m.facts().IsPositive(value.type().dim(axis));
}

bool HasInnerElements(const Match& m, const Node& gemm) {
  return HasPositiveSize(m, gemm.input(0), gemm.IntOr("transA", 0) != 0 ? 0 : 1) ||
         HasPositiveSize(m, gemm.input(1), gemm.IntOr("transB", 0) != 0 ? 1 : 0);
}

Replacement AbsorbScale(Match& m) {
  const Node& gemm = m.node(inner);
  const auto number = ScalarOf(*m[c]);
  if (!number || m.tensor(c).rank() > 2 || !IsIeeeFloat(ElementOf(*m[c]))) return nullptr;
  const double factor = m.root().Is(kDiv) ? 1 / *number : *number;
  // ONNX Runtime ignores beta if there is nothing to sum.
  if (gemm.optional_input(2) != nullptr && !HasInnerElements(m, gemm)) return nullptr;
  const auto is_huge = [](const Value* operand) {
    const Tensor* constant = operand != nullptr ? operand->constant_tensor() : nullptr;
    return constant != nullptr && HasHugeElement(*constant);
  };
  if (std::ranges::any_of(gemm.inputs(), is_huge)) return nullptr;
  Node& scaled = m.Create(kGemm, gemm.inputs(), gemm.attributes());
  for (const std::string_view name : {"alpha", "beta"}) {
    const double exact = gemm.FloatOr(name, 1) * factor;
    const auto stored = static_cast<float>(exact);
    // With a factor of 0, a runtime does not read the operand, and so loses its NaNs.
    if (!std::isnormal(stored) || !IsNear(stored, exact, ElementOf(*m[c]))) return nullptr;
    // Scaled apart, a product and a bias that cancel would overflow.
    if (std::abs(exact) >= HugeFactor(ElementOf(*m[c]))) return nullptr;
    scaled.SetAttribute(name, stored);
  }
  return scaled.output();
}

// Whether the Pad adds what the layer pads with itself: zeros, or the integer that stands for zero.
bool PadsAlike(const Node& pad, const Node& layer) {
  if (pad.StringOr("mode", "constant") != "constant") return false;
  const Value* zero_point =
      IsAnyOf(layer, {kConvInteger, kQLinearConv}) ? layer.optional_input(2) : nullptr;
  if (zero_point != nullptr && zero_point == pad.optional_input(2)) return true;
  const std::optional<double> added = GetFloat(pad, "value").Or(0);
  return added && added == (zero_point != nullptr ? ScalarOf(*zero_point) : 0.0);
}

// What a Pad adds before and after each spatial axis, if that is all that it does.
std::optional<Shape> SpatialPadding(const Node& pad) {
  const auto pads = PadsOf(pad);
  if (!pads || pads->size() < 6 || pads->size() % 2 != 0) {
    return std::nullopt;
  }
  constexpr int64_t kWidest = 1 << 20;
  Shape spatial;
  for (size_t i = 0; i < pads->size(); ++i) {
    const int64_t width = (*pads)[i];
    const bool is_spatial = i % (pads->size() / 2) >= 2;
    if (width < 0 || width > (is_spatial ? kWidest : 0)) return std::nullopt;
    if (is_spatial) spatial.push_back(width);
  }
  return spatial;
}

Shape IntsOr(const Node& node, std::string_view name, size_t size, int64_t fallback) {
  const Attribute* given = node.FindAttribute(name);
  return given != nullptr ? given->AsInts() : Shape(size, fallback);
}

bool AllEqual(const Shape& pads) { return pads == Shape(pads.size(), pads.front()); }

Replacement AbsorbPad(Match& m) {
  Node& layer = m.root();
  // A ConvTranspose multiplies its weights by a Pad's zeros, but by none of its own.
  if (layer.Is(kConvTranspose) && !IsFiniteConstant(layer.input(1))) return nullptr;
  if (!PadsAlike(m.node(inner), layer)) return nullptr;
  const auto added = SpatialPadding(m.node(inner));
  const std::string_view automatic = layer.StringOr("auto_pad", "NOTSET");
  if (!added || (automatic != "NOTSET" && automatic != "VALID")) return nullptr;
  const size_t rank = added->size() / 2;
  Shape pads = automatic == "VALID" ? Shape(2 * rank) : IntsOr(layer, "pads", 2 * rank, 0);
  const Shape strides = IntsOr(layer, "strides", rank, 1);
  const Shape window = IntsOr(layer, "kernel_shape", rank, 0);
  if (pads.size() != added->size() || strides.size() != rank || window.size() != rank)
    return nullptr;
  if (layer.FindAttribute("output_shape") != nullptr || layer.IntOr("ceil_mode", 0) != 0)
    return nullptr;
  const bool pools = layer.Is(kAveragePool);
  const bool counts_pads = layer.IntOr("count_include_pad", 0) != 0;
  for (size_t i = 0; i < pads.size(); ++i) {
    constexpr int64_t kLargest = 1 << 20;
    const int64_t stride = strides[i % rank];
    if (pads[i] < 0 || pads[i] > kLargest || stride < 1 || stride > kLargest) return nullptr;
    if (pools && !counts_pads && pads[i] != 0) return nullptr;
    // The pads of a ConvTranspose crop its output, which each added input widens by a stride.
    pads[i] += layer.Is(kConvTranspose) ? -(*added)[i] * stride : (*added)[i];
    if (pads[i] < 0 || (pools && pads[i] >= window[i % rank])) return nullptr;
    // Runtimes refuse an empty image that the Pad would have filled.
    const auto axis = static_cast<int64_t>(2 + i % rank);
    const bool must_prove = pools || layer.Is(kConvTranspose);
    if (must_prove ? !HasPositiveSize(m, *m[x], axis) : StaticSize(*m[x], axis) == 0)
      return nullptr;
  }
  // From opset 19, ONNX Runtime mixes up the pads of the axes when it counts a window.
  if (pools && OpsetOf(layer) >= 19 && (!AllEqual(pads) || !AllEqual(*added))) return nullptr;
  layer.SetInput(0, m[x]);
  layer.SetAttribute("auto_pad", {});
  layer.SetAttribute("pads", pads);
  if (pools) layer.SetAttribute("count_include_pad", 1);
  return Replacement::InPlace();
}

}  // namespace

void AddLinearLayers(RuleSet& rules) {
  const auto plus_z = [](const OpName& op) {
    const Pattern product = Op(op, x, y).As(inner).OneUse();
    return AnyOf({Op(kAdd, product, z), Op(kSum, product, z), Op(kSum, z, product)});
  };
  // MatMul(x, y) + z -> Gemm(x, y, z), for matrices
  rules
      .Add("matmul-add", plus_z(kMatMul),
           [](Match& m) -> Replacement {
             if (!CanBeGemm(m.node(inner)) || !BroadcastsInto(*m[z], *m[inner])) return nullptr;
             return m.Emit(kGemm, {m[x], m[y], m[z]});
           })
      .Inexact();
  // Gemm(x, y) + z -> Gemm(x, y, z)
  rules
      .Add("gemm-add", plus_z(kGemm),
           [](Match& m) -> Replacement {
             if (!BroadcastsInto(*m[z], *m[inner])) return nullptr;
             Node& gemm = m.Create(kGemm, {m[x], m[y], m[z]}, m.node(inner).attributes());
             gemm.SetAttribute("beta", {});
             return gemm.output();
           })
      .Inexact();
  // MatMul(Transpose(x), y) -> Gemm(x, y, transA=1), and so for y and for a Gemm
  rules.Add("transpose-into-gemm", AnyOpOf({kMatMul, kGemm}), AbsorbTransposes).Inexact();
  // Gemm(x, y, z) * c -> Gemm(x, y, z, alpha=c, beta=c)
  const Pattern gemm = AnyOp(kGemm).As(inner).OneUse();
  rules
      .Add("scale-into-gemm", AnyOf({Op(kMul, gemm, Const(c)), Op(kDiv, gemm, Const(c))}),
           AbsorbScale)
      .Inexact();
  // Conv(Pad(x)) -> Conv(x, pads=...)
  for (const OpName& op : {kConv, kConvTranspose, kAveragePool}) {
    rules.Add("pad-into-layer", Op(op, Op(kPad, x, Rest()).As(inner), Rest()), AbsorbPad).Inexact();
  }
  // Sums of integers are the same in any order.
  for (const OpName& op : {kConvInteger, kQLinearConv}) {
    rules.Add("pad-into-layer", Op(op, Op(kPad, x, Rest()).As(inner), Rest()), AbsorbPad);
  }
  // Conv(x, y, zeros) -> Conv(x, y)
  for (const OpName& op : {kConv, kConvTranspose, kGemm}) {
    rules
        .Add("zero-bias", Op(op, x, y, Splat(0)),
             [](Match& m) -> Replacement {
               if (m.root().Is(kGemm) &&
                   (OpsetOf(m.root()) < 11 || !std::isfinite(m.root().FloatOr("beta", 1))))
                 return nullptr;
               m.root().EraseInput(2);
               return Replacement::InPlace();
             })
        .Inexact(Deviation::kNearZero);
  }
}

}  // namespace tenon::onnx::rules
