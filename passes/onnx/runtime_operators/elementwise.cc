// Activations, normalizations, embeddings, and the quantized forms of simple operators.

#include <initializer_list>
#include <optional>

#include "passes/onnx/runtime_operators/forms.h"

namespace tenon::onnx::runtime_operators {
namespace {

void Copy(const Node& /*node*/, Inference& inference) {
  inference.SetOutput(0, inference.input(0));
}

void BiasSplitGelu(const Node& node, Inference& inference) {
  const Type x = inference.input(0);
  if (!CheckRank(node, inference, 0, 3)) return;
  SetTensor(inference, 0, x.element_type(),
            Dims{DimOrUnknown(x, 0), DimOrUnknown(x, 1), FloorDiv(DimOrUnknown(x, 2), 2)});
}

// Normalizations.

// The mean and the inverse deviation, which are the outputs 1 and 2.
void SetStatistics(const Node& node, Inference& inference, int64_t axis, ElementType element) {
  const Type x = inference.input(0);
  std::optional<Dims> dims;
  if (x.has_rank()) {
    const std::optional<int64_t> first = CheckAxis(node, inference, axis, x.rank());
    if (!first) return;
    // Over all axes, the runtime may give scalars. Over several, its kernels give 1 for each, and
    // its inference only for the first.
    if (*first > 0) {
      dims = Dims(x.dims().begin(), x.dims().begin() + *first);
      dims->push_back(1);
      dims->resize(x.rank());
    }
  }
  SetTensorOrUnranked(inference, 1, element, dims);
  SetTensorOrUnranked(inference, 2, element, dims);
}

void LayerNormalization(const Node& node, Inference& inference) {
  SetShapedLike(inference, 0, ElementOfInput(inference, 1), inference.input(0));
  SetStatistics(node, inference, node.IntOr("axis", -1),
                TypeAttribute(node, "stash_type", kFloat32));
}

void SkipLayerNormalization(const Node& node, Inference& inference) {
  LikeInput(node, inference);
  SetStatistics(node, inference, -1, kFloat32);
}

// Embeddings.

void Embed(const Node& node, Inference& inference, ElementType element) {
  if (!CheckRank(node, inference, 0, 2) || !CheckRank(node, inference, 2, 2)) return;
  const Type ids = inference.input(0);
  const Dims dims{DimOrUnknown(ids, 0), DimOrUnknown(ids, 1), DimOrUnknown(inference.input(2), 1)};
  SetTensor(inference, 0, element, dims);
  SetTensor(inference, 1, kInt32, Dims{dims[0]});
  SetTensor(inference, 2, element, dims);
}
void EmbedLayerNormalization(const Node& node, Inference& inference) {
  Embed(node, inference, ElementOfInput(inference, 2));
}
void QEmbedLayerNormalization(const Node& node, Inference& inference) {
  Embed(node, inference, kFloat32);
}

// How many values one element of the table holds.
Dim ValuesPerElement(const Node& node, ElementType stored) {
  if (stored == kInt4 || stored == kUInt4) return 1;
  const int64_t bits = node.IntOr("bits", 4);
  return stored == kUInt8 && (bits == 2 || bits == 4 || bits == 8) ? 8 / bits : Dim();
}

void GatherBlockQuantized(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  const Type indices = inference.input(1);
  const ElementType element = ElementOfInput(inference, 2);
  if (!data.has_rank() || !indices.has_rank()) return SetUnranked(inference, 0, element);
  const auto gathered = CheckAxis(node, inference, node.IntOr("gather_axis", 0), data.rank());
  const auto quantized = CheckAxis(node, inference, node.IntOr("quantize_axis", 1), data.rank());
  if (!gathered || !quantized) return;
  const Dim packed = ValuesPerElement(node, data.element_type());
  if (packed != 1 && (*quantized != data.rank() - 1 || quantized == gathered)) {
    Refuse("only the last axis can be packed");
  }
  Dims dims = DimsOf(data);
  dims.back() = dims.back() * packed;
  dims.insert(dims.erase(dims.begin() + *gathered), indices.dims().begin(), indices.dims().end());
  SetTensor(inference, 0, element, dims);
}

// Quantized operators.

void QuantizeLinear(const Node& node, Inference& inference) {
  SetShapedLike(inference, 0, HasInput(node, 2) ? ElementOfInput(inference, 2) : kUInt8,
                inference.input(0));
}

void DequantizeLinear(const Node& /*node*/, Inference& inference) {
  SetShapedLike(inference, 0, ElementOfInput(inference, 1), inference.input(0));
}

std::optional<Dims> BroadcastOperands(const Inference& inference,
                                      std::initializer_list<size_t> operands) {
  Dims dims;
  for (const size_t operand : operands) {
    const Type type = inference.input(operand);
    if (!type.has_rank()) return std::nullopt;
    if (BroadcastInto(dims, type.dims())) Refuse("the operands do not broadcast");
  }
  return dims;
}

// Each operand is followed by its scale and its zero point.
void QLinearBinary(const Node& /*node*/, Inference& inference) {
  SetTensorOrUnranked(inference, 0, ElementOfInput(inference, 0),
                      BroadcastOperands(inference, {0, 3}));
}
void QLinearWhere(const Node& /*node*/, Inference& inference) {
  SetTensorOrUnranked(inference, 0, ElementOfInput(inference, 1),
                      BroadcastOperands(inference, {0, 1, 4}));
}
void QLinearConcat(const Node& node, Inference& inference) {
  SetTensorOrUnranked(
      inference, 0, ElementOfInput(inference, 1),
      JoinedSizes(node, inference, node.attribute("axis").AsInt(), /*first=*/2, /*step=*/3));
}

constexpr std::string_view kOfLayerNorm = "axis epsilon stash_type";
constexpr std::string_view kOfGroupNorm = "activation channels_last epsilon groups";

// clang-format off
constexpr Form kElementwiseForms[] = {
    // They mark where the runtime changes the device.
    {"MemcpyFromHost", {1, 1}, 1, "", Copy, Always},
    {"MemcpyToHost", {1, 1}, 1, "", Copy, Always},

    {Microsoft("Gelu"), {1, 1}, 1, "", LikeInput},
    {Microsoft("BiasGelu"), {2, 2}, 1, "", LikeInput},
    {Microsoft("FastGelu"), {1, 2}, 1, "", LikeInput},
    {Microsoft("QuickGelu"), {1, 1}, 1, "alpha", LikeInput},
    {Microsoft("BiasSplitGelu"), {2, 2}, 1, "", BiasSplitGelu},
    {Microsoft("BiasAdd"), {3, 3}, 1, "", LikeInput},
    {Microsoft("BiasSoftmax"), {2, 2}, 1, "axis is_inner_broadcast", LikeInput},

    {"LayerNormalization", {2, 3}, 3, kOfLayerNorm, LayerNormalization},
    {"SimplifiedLayerNormalization", {2, 2}, 2, kOfLayerNorm, LayerNormalization},
    {Microsoft("SkipLayerNormalization"), {3, 5}, 4, "epsilon", SkipLayerNormalization},
    {Microsoft("SkipSimplifiedLayerNormalization"), {3, 4}, 4, "epsilon", SkipLayerNormalization},
    {Microsoft("GroupNorm"), {3, 3}, 1, kOfGroupNorm, LikeInput},
    {Microsoft("SkipGroupNorm"), {4, 5}, 2, kOfGroupNorm, LikeInput},

    {Microsoft("EmbedLayerNormalization"), {1, 9}, 3,
     "epsilon mask_index_type", EmbedLayerNormalization},
    {Microsoft("QEmbedLayerNormalization"), {1, 18}, 2, "epsilon", QEmbedLayerNormalization},
    {Microsoft("GatherBlockQuantized"), {3, 4}, 1,
     "bits block_size gather_axis quantize_axis", GatherBlockQuantized},

    {Microsoft("QuantizeLinear"), {2, 3}, 1, "axis", QuantizeLinear},
    {Microsoft("DequantizeLinear"), {2, 3}, 1, "axis", DequantizeLinear},
    {Microsoft("QLinearAdd"), {2, 8}, 1, "", QLinearBinary},
    {Microsoft("QLinearMul"), {2, 8}, 1, "", QLinearBinary},
    {Microsoft("QLinearWhere"), {9, 9}, 1, "", QLinearWhere},
    {Microsoft("QLinearConcat"), {5, Arity::kMany}, 1, "axis", QLinearConcat},
    {Microsoft("QLinearLeakyRelu"), {2, 5}, 1, "alpha", LikeInput},
    {Microsoft("QLinearSigmoid"), {2, 5}, 1, "", LikeInput},
    {Microsoft("QLinearSoftmax"), {2, 5}, 1, "axis opset", LikeInput},
};
// clang-format on

}  // namespace

std::span<const Form> ElementwiseForms() { return kElementwiseForms; }

}  // namespace tenon::onnx::runtime_operators
