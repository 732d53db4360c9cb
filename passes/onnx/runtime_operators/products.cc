// Matrix products, and the layers that are built on them.

#include <algorithm>
#include <optional>
#include <utility>

#include "passes/onnx/runtime_operators/forms.h"

namespace tenon::onnx::runtime_operators {
namespace {

void SetProduct(const Node& node, Inference& inference, ElementType element) {
  const Type a = inference.input(0);
  const Type b = inference.input(1);
  if (!a.has_rank() || !b.has_rank()) return SetUnranked(inference, 0, element);
  SetTensorOrUnranked(inference, 0, element, MultipliedSizes(node, inference, a.dims(), b.dims()));
}
void ProductLikeInput(const Node& node, Inference& inference) {
  SetProduct(node, inference, ElementOfInput(inference, 0));
}
void MatMulIntegerToFloat(const Node& node, Inference& inference) {
  SetProduct(node, inference, ElementOfInput(inference, 2));
}

// The weights are packed, so attributes give their sizes.
void SetPackedProduct(const Node& node, Inference& inference, const Dims& weights) {
  const Type a = inference.input(0);
  if (!a.has_rank()) return SetUnranked(inference, 0, a.element_type());
  SetTensorOrUnranked(inference, 0, a.element_type(),
                      MultipliedSizes(node, inference, a.dims(), weights));
}
void MatMulNBits(const Node& node, Inference& inference) {
  SetPackedProduct(node, inference, {Count(node, "K"), Count(node, "N")});
}
void MatMulBnb4(const Node& node, Inference& inference) {
  Dims weights{Count(node, "N"), Count(node, "K")};
  if (IsOn(node, "transB", true)) std::swap(weights[0], weights[1]);
  SetPackedProduct(node, inference, weights);
}

// With `batch_is_inside`, the operand is [rows, batch..., columns].
Dims AsMatrices(Type operand, bool batch_is_inside, bool is_transposed) {
  Dims dims = DimsOf(operand);
  if (batch_is_inside) std::rotate(dims.begin(), dims.begin() + 1, dims.end() - 1);
  if (is_transposed) std::swap(dims[dims.size() - 2], dims.back());
  return dims;
}

void FusedMatMul(const Node& node, Inference& inference) {
  RequireElementwiseActivation(node);
  const Type a = inference.input(0);
  const Type b = inference.input(1);
  const bool turns_a = IsOn(node, "transA");
  const bool turns_b = IsOn(node, "transB");
  const bool moves_a = IsOn(node, "transBatchA");
  const bool moves_b = IsOn(node, "transBatchB");
  if (!turns_a && !turns_b && !moves_a && !moves_b) return ProductLikeInput(node, inference);
  // Versions of the runtime differ on a transposition beside a vector.
  if (!a.has_rank() || !b.has_rank() || a.rank() < 2 || b.rank() < 2) {
    return SetUnranked(inference, 0, a.element_type());
  }
  const Dims left = AsMatrices(a, moves_a, turns_a);
  std::optional<Dims> dims =
      MultipliedSizes(node, inference, left, AsMatrices(b, moves_b, turns_b));
  if (!dims) return;
  // Where the right operand has no rows as it is stored, the runtime may keep the left one's batch.
  if (a.rank() >= b.rank() && !inference.IsPositive(b.dim(b.rank() - 2))) {
    std::transform(left.begin(), left.end() - 2, dims->begin(), dims->begin(),
                   [](Dim own, Dim both) { return own == both ? both : Dim(); });
  }
  SetTensor(inference, 0, a.element_type(), *dims);
}

void SetGemm(const Node& node, Inference& inference, size_t b_at, ElementType element) {
  if (!CheckRank(node, inference, 0, 2) || !CheckRank(node, inference, b_at, 2)) return;
  SetTensor(inference, 0, element,
            Dims{DimOrUnknown(inference.input(0), IsOn(node, "transA") ? 1 : 0),
                 DimOrUnknown(inference.input(b_at), IsOn(node, "transB") ? 0 : 1)});
}
void FusedGemm(const Node& node, Inference& inference) {
  RequireElementwiseActivation(node);
  SetGemm(node, inference, 1, ElementOfInput(inference, 0));
}
void QGemm(const Node& node, Inference& inference) {
  constexpr size_t kScale = 7;
  constexpr size_t kZeroPoint = 8;
  const bool requantizes = HasInput(node, kScale) || HasInput(node, kZeroPoint);
  SetGemm(node, inference, 3, requantizes ? ElementOfInput(inference, kZeroPoint) : kFloat32);
}

void DynamicQuantizeLstm(const Node& node, Inference& inference) {
  if (!CheckRank(node, inference, 0, 3)) return;
  const Type x = inference.input(0);
  Dims dims{DimOrUnknown(x, 0), node.StringOr("direction", "") == "bidirectional" ? 2 : 1,
            DimOrUnknown(x, 1), Count(node, "hidden_size")};
  SetTensor(inference, 0, x.element_type(), dims);
  dims.erase(dims.begin());
  SetTensor(inference, 1, x.element_type(), dims);
  SetTensor(inference, 2, x.element_type(), dims);
}

// clang-format off
constexpr Form kProductForms[] = {
    {Microsoft("MatMulNBits"), {3, 6}, 1, "K N accuracy_level bits block_size", MatMulNBits},
    {Microsoft("MatMulBnb4"), {3, 3}, 1,
     "K N block_size quant_type training_mode transB", MatMulBnb4},
    {Microsoft("DynamicQuantizeMatMul"), {3, 5}, 1, "", ProductLikeInput},
    {Microsoft("MatMulIntegerToFloat"), {4, 7}, 1, "", MatMulIntegerToFloat},
    {Microsoft("GemmFastGelu"), {2, 3}, 1, "", ProductLikeInput},
    {Microsoft("TransposeMatMul"), {2, 2}, 1, "alpha transA transB", FusedMatMul},
    {Microsoft("FusedMatMul"), {2, 2}, 1,
     "alpha transA transB transBatchA transBatchB", FusedMatMul},
    {Microsoft("FusedMatMulActivation"), {2, 2}, 1,
     "activation activation_alpha activation_axis activation_beta activation_gamma alpha transA "
     "transB transBatchA transBatchB", FusedMatMul},
    {Microsoft("FusedGemm"), {2, 3}, 1,
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
     FusedGemm},
    {Microsoft("QGemm"), {6, 9}, 1, "alpha transA transB", QGemm},
    {Microsoft("DynamicQuantizeLSTM"), {3, 12}, 3,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget",
     DynamicQuantizeLstm},
    {Microsoft("MoE"), {3, 8}, 1,
     "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion "
     "swiglu_limit use_sparse_mixer", LikeInput},
    {Microsoft("QMoE"), {3, 15}, 1,
     "activation_alpha activation_beta activation_type block_size expert_weight_bits k "
     "normalize_routing_weights swiglu_fusion swiglu_limit use_sparse_mixer", LikeInput},
};
// clang-format on

}  // namespace

std::span<const Form> ProductForms() { return kProductForms; }

}  // namespace tenon::onnx::runtime_operators
